"""What edits and disguises do to a decision."""
