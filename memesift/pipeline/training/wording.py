"""Put counts into messages."""


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, which is given in the singular: `1 meme` or `1,200 memes`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
