"""Self-contained HTML pages: no scripts, no requests, and every text escaped."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from scipy import ndimage

from memesift.explain import colours
from memesift.explain.attributions import Attributions
from memesift.explain.collection_map import CollectionMap

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("memesift.explain"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"scale": colours.scale, "tint": colours.tint}
SIDE = 480


@dataclass(frozen=True)
class Card:
    """One meme on a page."""

    title: str
    remark: str
    text: str | None
    image: str | None  # from `thumbnail`


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image | None, side: int = SIDE) -> str | None:
    if image is None:
        return None
    content = io.BytesIO()
    small = image.copy()
    small.thumbnail((side, side))
    small.save(content, "JPEG", quality=80 if side > 300 else 60)
    return _address("jpeg", content.getvalue())


def comparison_page(
    comparison: Mapping[str, Any], plots: Mapping[str, bytes], errors: Mapping[str, Sequence[Card]]
) -> str:
    from memesift.explain.plots import line_style  # matplotlib is slow to import

    images = {title: _address("svg+xml", svg) for title, svg in plots.items()}
    return _TEMPLATES.get_template("comparison.html").render(
        **comparison, plots=images, errors=errors, line_style=line_style
    )


def explanation_page(explanation: Attributions, image: Image.Image | None, neighbours: Sequence[Card]) -> str:
    mapped = image if explanation.regions else None
    return _TEMPLATES.get_template("explanation.html").render(
        it=explanation,
        image=thumbnail(image),
        heat=mapped and thumbnail(colours.heat_map(mapped, explanation, SIDE)),
        marks=_marks(mapped.size, explanation) if mapped else [],
        region_names=[f"{number}. {region.name}" for number, region in enumerate(explanation.regions, 1)],
        neighbours=neighbours,
    )


def _marks(size: tuple[int, int], detail: Attributions) -> list[tuple[float, float]]:
    """Where each region's number goes, in percent across and down: at its point furthest from any other region."""
    cells = np.pad(colours.region_map(detail, size, (100, 100)), 1, constant_values=255)
    depths = (ndimage.distance_transform_edt(cells == place) for place in range(len(detail.regions)))
    points = (np.clip(np.unravel_index(depth.argmax(), depth.shape), 4, 96).tolist() for depth in depths)
    return [(across, down) for down, across in points]


def split_page(explanation: Mapping[str, Any], examples: Sequence[Sequence[Card]]) -> str:
    return _TEMPLATES.get_template("split.html").render(**explanation, examples=examples)


def similar_page(features: Sequence[str], text: str | None, query: Sequence[Card], neighbours: Sequence[Card]) -> str:
    template = _TEMPLATES.get_template("similar.html")
    return template.render(features=features, text=text, query=query, neighbours=neighbours)


def audit_page(
    memes: int, notes: Sequence[str], findings: Mapping[str, tuple[int, Sequence[Card]]], drawn: CollectionMap | None
) -> str:
    return _TEMPLATES.get_template("audit.html").render(memes=memes, notes=notes, findings=findings, drawn=drawn)
