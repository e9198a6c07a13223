"""Write a count with its noun, for notes and reports."""


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Return such as "1 meme" or "1,200 memes". Give `plural` where it is not the singular with an "s"."""
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"
