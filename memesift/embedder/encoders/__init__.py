"""One file for each encoder. The registry finds every subclass of `Encoder` that is named in them.

`info` and `train` import them all, so each imports its libraries in `load`.
"""
