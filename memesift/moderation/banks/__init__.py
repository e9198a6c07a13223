"""Matching against known memes, on plain arrays and strings. `store/banks.py` keeps the entries."""
