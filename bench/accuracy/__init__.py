"""How often memesift is right."""
