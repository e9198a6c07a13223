"""Match memes against known ones, on plain arrays and strings. `store/banks.py` keeps the entries."""
