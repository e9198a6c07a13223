"""Put numbers into messages."""


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Return a count with the words that agree with it, such as "1 meme" or "1,200 memes".

    Give `plural` where an added "s" won't do, as in `counted(count, "meme lacks", "memes lack")`.
    """
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"
