"""The stages that give memes their features: read, look up, decode, encode. `engine.py` joins them."""
