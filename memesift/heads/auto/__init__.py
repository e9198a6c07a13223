"""`auto`, the default head."""
