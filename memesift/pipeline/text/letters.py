"""Turn the letters that people read as Latin into Latin letters. Real words of other scripts stay as they are."""

import unicodedata
from functools import cache

import regex
from anyascii import anyascii

from memesift.pipeline.text.lexicon import is_word, likeliest, zipf

_STYLED = regex.compile(
    r"(MATHEMATICAL|SCRIPT|BLACK-LETTER|DOUBLE-STRUCK|PLANCK) .*"
    r"|(FULLWIDTH|CIRCLED|PARENTHESIZED|SQUARED|NEGATIVE \w+) LATIN .*|FULLWIDTH DIGIT .*"
    r"|LATIN (LETTER SMALL CAPITAL|SUBSCRIPT SMALL LETTER) \w|SUPERSCRIPT LATIN .*"
    r"|MODIFIER LETTER (SMALL|CAPITAL) (\w|ALPHA|IOTA)|LATIN SMALL LIGATURE (F+[IL]?|ST)"
)
_SMALL_CAPITAL = regex.compile("[ᴀᴇɪᴏᴜ]")
_BORROWED_SMALL_CAPITALS = str.maketrans("ғǫ", "fq")
_INDICATORS = regex.compile(r"\p{Regional_Indicator}+")
_BLANKS = regex.compile("[\u115f\u1160\u2800\u3164\uffa0\u3000\u00a0\u2000-\u200a]")
_INVISIBLE = regex.compile(r"(?<=\p{Latin})\p{DI}+|\p{Cf}+(?=\p{Latin})|[\u200b\u2060\ufeff\u00ad]")
_OVERLAID = regex.compile(r"[\p{Latin}\p{ASCII}]\p{Block=Combining_Diacritical_Marks}")
_MARKS = regex.compile(r"(?<=[\p{Latin}\p{ASCII}])\p{Mn}+")
# Scripts that are written without spaces put real Latin words right beside their own.
_WORD = regex.compile(r"(?V1)[\p{L}--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]+")
_LATIN = regex.compile(r"\p{Latin}")
_OTHER_SCRIPT = regex.compile(r"(?V1)[\p{L}--[\p{Latin}\p{Common}]]")

# Unicode's list of confusable letters lacks these, which only resemble their Latin letter.
_RESEMBLANCES = {"д": "ad", "и": "nu", "й": "n", "л": "n", "п": "n", "ц": "u", "ч": "y", "ш": "w", "щ": "w", "ю": "o"}
_RESEMBLANCES |= {"б": "b", "з": "e", "э": "e", "є": "e", "ф": "o", "ж": "x", "ғ": "f", "ǫ": "q", "ᗯ": "w", "ᑎ": "n"}
_RESEMBLANCES |= {"β": "b", "ε": "e", "λ": "a", "μ": "u", "π": "n", "ω": "w", "χ": "x", "ς": "c", "σ": "oe", "ᗩ": "a"}
_RESEMBLANCES |= {"к": "k", "κ": "k"}
_TURNED = "ɐɔǝɟƃɥᴉɾʞɯɹʇʌʍʎ"
_UPRIGHT = str.maketrans(f"{_TURNED}ıqbpdun", "acefghijkmrtvwyibqdpnu")


def plain_letters(text: str) -> tuple[str, bool]:
    """Return the text in plain letters, and whether disguised words are left that could not be made plain."""
    if _SMALL_CAPITAL.search(text):
        text = text.translate(_BORROWED_SMALL_CAPITALS)
    text = _spell_out_indicators(text)
    text = "".join(map(_unstyled, text))
    text = _without_decoration(text)
    if len(set(text) & set(_TURNED)) >= 3 and _share_of_words(_upright(text)) > _share_of_words(text):
        text = _upright(text)
    return _without_look_alikes(text)


def count_foreign_letters(text: str) -> int:
    """Count the letters of other scripts than Latin."""
    return len(_OTHER_SCRIPT.findall(text))


def _spell_out_indicators(text: str) -> str:
    """Turn regional indicator symbols into letters, unless they all come in pairs, as flags do."""
    if all(len(run) % 2 == 0 for run in _INDICATORS.findall(text)):
        return text
    return str(_INDICATORS.sub(lambda run: anyascii(run[0]).lower(), text))


@cache
def _unstyled(character: str) -> str:
    """Return the plain form of a bold, circled, fullwidth or otherwise styled letter. Others stay as they are."""
    if not _STYLED.fullmatch(unicodedata.name(character, "")):
        return character
    compatible = unicodedata.normalize("NFKC", character)
    if compatible != character:
        return compatible.strip("()")
    return anyascii(character) if character.isalpha() or "LATIN" in unicodedata.name(character) else character


def _without_decoration(text: str) -> str:
    """Remove invisible characters, and the marks of struck-through or underlined letters."""
    text = _BLANKS.sub(" ", _INVISIBLE.sub("", text))
    if not _OVERLAID.search(unicodedata.normalize("NFC", text)):
        return text
    return unicodedata.normalize("NFC", _MARKS.sub("", unicodedata.normalize("NFD", text)))


def _upright(text: str) -> str:
    """Turn a text that is written in upside-down letters the right way up."""
    return text.translate(_UPRIGHT)[::-1]


def _share_of_words(text: str) -> float:
    """Return the share of letters that lie in known words. Shorter words than three letters tell too little."""
    words = [word for word in _WORD.findall(text) if len(word) > 2]
    if not words:
        return float(text.isascii())
    return sum(len(word) for word in words if is_word(word)) / sum(map(len, words))


def _without_look_alikes(text: str) -> tuple[str, bool]:
    """Respell words that imitate Latin ones with other scripts or accents.

    Return the text, and whether many words are left that mix scripts and spell nothing known.
    """
    words = _WORD.findall(text)
    latin = {word: _as_latin(word) for word in words if not word.isascii()}
    foreign = [word for word in words if word in latin and not _LATIN.search(word)]
    mixed = [word for word in words if word in latin and _LATIN.search(word) and _OTHER_SCRIPT.search(word)]
    accented = [word for word in words if word in latin and not _OTHER_SCRIPT.search(word)]
    recognised = [word for word in mixed if is_word(latin[word])]
    obscure = [word for word in mixed if len(word) > 3 and not is_word(latin[word])]
    is_mostly_latin = len(words) > 2 * len(foreign)
    replaced = set(recognised)

    # A few real Cyrillic or Greek words can pass for Latin ones by chance, and a sentence of them can't.
    as_latin = " ".join(latin[word] for word in foreign)
    least_share = 0.5 if len(recognised) > 1 else 0.8
    if (recognised or is_mostly_latin or len(as_latin) >= 20) and _share_of_words(as_latin) >= least_share:
        replaced.update(foreign)
        is_mostly_latin = True
    if is_mostly_latin and recognised:
        replaced.update(mixed)

    # Real words with accents are in the lexicon, or else are no words without their accents either.
    decorated = [word for word in accented if len(word) > 2 and not zipf(word) and is_word(latin[word])]
    if len(decorated) >= max(2, len(words) / 4) and len(decorated) > len(accented) / 3:
        replaced.update(accented)
    text = _WORD.sub(lambda word: latin[word[0]] if word[0] in replaced else word[0], text)
    has_obscure_words = is_mostly_latin and len(obscure) > max(len(recognised), len(words) / 5)
    return text, has_obscure_words


def _as_latin(word: str) -> str:
    """Return the commonest Latin word that this word's letters look like."""
    spelled = likeliest([_look_alikes(letter) for letter in word])
    return spelled.upper() if word.isupper() else spelled


@cache
def _look_alikes(letter: str) -> str:
    """Return the Latin letters that this one may stand for, or the letter itself if there is none."""
    from confusable_homoglyphs.confusables import confusables_data

    if letter.isascii():
        return letter
    if letter in _RESEMBLANCES:
        return _RESEMBLANCES[letter]
    candidates = _RESEMBLANCES.get(letter.lower(), "")
    bare = unicodedata.normalize("NFD", letter)[0]
    for glyph in (bare, *(homoglyph["c"][0] for homoglyph in confusables_data.get(bare, ()))):
        if _LATIN.match(glyph):
            candidates += anyascii(glyph)[:1].lower()
    if "l" in candidates:  # Unicode files every upright stroke under this letter
        candidates = f"i{candidates}"
    return "".join(dict.fromkeys(candidates)) or letter
