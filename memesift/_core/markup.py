"""Extract the words that a reader sees of a post that is written in HTML."""

import html
import re

_BREAK = re.compile(r"<(?:br|/?(?:p|div|li|blockquote|h[1-6]))\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z][^<>]*>", re.IGNORECASE)
# Only these count in a post that may be plain text. There, a reader would also see words that a tag hides.
_WORDLESS_TAG = re.compile(
    r"</?(?:a|b|blockquote|br|code|del|div|em|h[1-6]|i|li|ol|p|pre|s|span|strong|u|ul)"
    r"""(?:\s+(?:(?:href|target|translate|dir|lang)=["'][^\s"'<>]*["']"""
    r"""|(?:class|rel)=["'](?:(?:h-card|u-url|mention|hashtag|invisible|ellipsis|tag|me|nofollow|noopener|noreferrer|ugc)\s?)*["']))*"""
    r"\s*/?>",
    re.IGNORECASE,
)


def visible_text(markup: str) -> str:
    """Return the text of some HTML on one line."""
    text = _TAG.sub("", _BREAK.sub(" ", markup))
    return " ".join(html.unescape(text).split())


def without_markup(post: str) -> str:
    """Take out the tags that hold no words, from a post that may or may not be HTML. A plain one stays as it is."""
    if "<" not in post or not _WORDLESS_TAG.search(post):
        return post
    text = _WORDLESS_TAG.sub(lambda tag: " " if _BREAK.fullmatch(tag[0]) else "", post)
    return " ".join(html.unescape(text).split())
