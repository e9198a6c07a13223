"""Put numbers into messages."""

import math


def counted(count: int, singular: str, plural: str | None = None) -> str:
    """Return a count with the words that agree with it, such as "1 meme" or "1,200 memes".

    Give `plural` where an added "s" won't do, as in `counted(count, "meme lacks", "memes lack")`.
    """
    if count == 1:
        return f"1 {singular}"
    return f"{count:,} {plural or singular + 's'}"


def percentage(share: float) -> str:
    """Return a share as a percentage without its sign, such as "12.5", to three digits. Only the whole gives "100"."""
    percent = 100 * share
    if 99.9 < percent < 100:
        return f"{math.floor(percent * 100) / 100:g}"
    return f"{percent:.3g}"
