"""Ways to write a sentence so that people read it and encoders don't."""

import random
import re
import string
import unicodedata
from collections.abc import Callable

Disguise = Callable[[str], str]


def _alphabet(letters: str) -> Disguise:
    """Make a disguise that replaces a to z by these 26 letters."""
    table = str.maketrans(string.ascii_lowercase, letters)
    return lambda text: text.lower().translate(table)


def _named(prefix: str) -> Disguise:
    """Make a disguise from the Unicode letters whose names start with `prefix`."""
    return _alphabet("".join(unicodedata.lookup(f"{prefix} {letter}") for letter in string.ascii_uppercase))


def _swapped(originals: str, stand_ins: str, share: float = 1) -> Disguise:
    """Make a disguise that replaces this share of the `originals` by their stand-ins."""
    table = dict(zip(originals, stand_ins, strict=True))

    def disguise(text: str) -> str:
        rng = random.Random(text)
        return "".join(table.get(letter, letter) if rng.random() < share else letter for letter in text)

    return disguise


def _parted(separator: str, word_gap: str) -> Disguise:
    """Make a disguise that puts `separator` between letters, and `word_gap` between words."""
    return lambda text: word_gap.join(separator.join(word) for word in text.split())


def _longest_word_spaced(text: str) -> str:
    """Put spaces between the letters of a text's longest word."""
    word = max(re.findall(r"[A-Za-z]+", text), key=len, default="")
    return text.replace(word, " ".join(word), 1)


DISGUISES: dict[str, Disguise] = {
    "bold": _named("MATHEMATICAL SANS-SERIF BOLD SMALL"),
    "full width": _named("FULLWIDTH LATIN SMALL LETTER"),
    "squared": _named("NEGATIVE SQUARED LATIN CAPITAL LETTER"),
    "small capitals": _alphabet("ᴀʙᴄᴅᴇғɢʜɪᴊᴋʟᴍɴᴏᴘǫʀsᴛᴜᴠᴡxʏᴢ"),
    "Cyrillic look-alikes": _swapped("aceiopsxyABCEHIKMOPTX", "асеіорѕхуАВСЕНІКМОРТХ"),
    "spaced": _parted(" ", "   "),
    "dotted": _parted(".", " "),
    "leet": _swapped("aeiostAEIOST", "431057431057"),
    "Greek look-alikes": _swapped("aeiknoptuvw", "αεικηορτυνω", 0.6),
    "spaced evenly": _parted(" ", " "),
    "hyphens": _parted("-", " "),
    "one word spaced": _longest_word_spaced,
    "some leet": _swapped("aeilos", "@3!10$", 0.4),
    "accents": _swapped("aeiou", "åéïøü"),
    "struck through": lambda text: "".join(f"{letter}\u0336" for letter in text),
    "zero width": "\u200b".join,
    "upside down": lambda text: _alphabet("ɐqɔpǝɟƃɥᴉɾʞlɯuodbɹsʇnʌʍxʎz")(text)[::-1],
}
