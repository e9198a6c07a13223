"""Each command has a file here. The subpackages hold what the commands share."""
