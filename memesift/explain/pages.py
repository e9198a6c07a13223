"""Self-contained HTML pages: no scripts, no requests, and every text escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from PIL import Image, ImageOps

from memesift.explain.plots import line_style

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("memesift.explain"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Card:
    """One meme on a page."""

    title: str
    verdict: str
    text: str | None
    picture: str | None  # from `thumbnail`


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(picture: Image.Image) -> str:
    content = io.BytesIO()
    ImageOps.contain(picture, (480, 480)).save(content, "JPEG", quality=80)
    return _address("jpeg", content.getvalue())


def comparison_page(
    comparison: Mapping[str, Any], plots: Mapping[str, bytes], errors: Mapping[str, Sequence[Card]]
) -> str:
    pictures = {title: _address("svg+xml", svg) for title, svg in plots.items()}
    return _TEMPLATES.get_template("comparison.html").render(
        **comparison, plots=pictures, errors=errors, line_style=line_style
    )
