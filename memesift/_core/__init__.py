"""Every other folder shares these records, errors, files and tables."""
