"""One file for each command. The subpackages hold what the commands share."""
