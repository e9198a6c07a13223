"""What every other folder shares: records, errors, files and tables."""
