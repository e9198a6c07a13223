"""How networks run: towers, int8 graphs and devices."""
