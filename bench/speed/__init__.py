"""How long memesift takes."""
