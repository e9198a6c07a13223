"""An encoder and a head for memesift, to copy from."""
