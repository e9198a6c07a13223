"""`fusion`: inference in NumPy, and training in torch."""
