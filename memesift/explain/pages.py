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


def _data_url(kind: str, content: bytes) -> str:
    """Return a data URL that holds an image of this kind, such as `jpeg`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(image: Image.Image | None, side: int = SIDE) -> str | None:
    """Return the image as a JPEG data URL, at most `side` wide and high, or None if there is no image."""
    if image is None:
        return None
    content = io.BytesIO()
    small = image.copy()
    small.thumbnail((side, side))
    small.save(content, "JPEG", quality=80 if side > 300 else 60)
    return _data_url("jpeg", content.getvalue())


def comparison_page(
    comparison: Mapping[str, Any], plots: Mapping[str, bytes], errors: Mapping[str, Sequence[Card]]
) -> str:
    """Render the HTML page of a comparison of heads, with its SVG plots and its worst errors by their titles."""
    from memesift.explain.plots import line_style  # matplotlib is slow to import

    images = {title: _data_url("svg+xml", svg) for title, svg in plots.items()}
    return _TEMPLATES.get_template("comparison.html").render(
        **comparison, plots=images, errors=errors, line_style=line_style
    )


def explanation_page(explanation: Attributions, image: Image.Image | None, neighbours: Sequence[Card]) -> str:
    """Render the HTML page that explains one meme. It has a heat map if the image's regions have values."""
    heat = None
    marks = []
    if image is not None and explanation.regions:
        heat = thumbnail(colours.heat_map(image, explanation, SIDE))
        marks = _number_positions(image.size, explanation)
    return _TEMPLATES.get_template("explanation.html").render(
        it=explanation,
        image=thumbnail(image),
        heat=heat,
        marks=marks,
        region_names=[f"{number}. {region.name}" for number, region in enumerate(explanation.regions, 1)],
        neighbours=neighbours,
    )


def _number_positions(size: tuple[int, int], detail: Attributions) -> list[tuple[float, float]]:
    """Return where each region's number goes, in percent across and down: at its point furthest from any other."""
    cells = np.pad(colours.region_map(detail, size, (100, 100)), 1, constant_values=255)
    positions = []
    for index in range(len(detail.regions)):
        depth = ndimage.distance_transform_edt(cells == index)
        deepest = np.unravel_index(depth.argmax(), depth.shape)
        down, across = np.clip(deepest, 4, 96).tolist()
        positions.append((across, down))
    return positions


def split_page(explanation: Mapping[str, Any], examples: Sequence[Sequence[Card]]) -> str:
    """Render the HTML page that explains a whole split. `examples` has the cards of each cluster of images."""
    return _TEMPLATES.get_template("split.html").render(**explanation, examples=examples)


def similar_page(features: Sequence[str], text: str | None, query: Sequence[Card], neighbours: Sequence[Card]) -> str:
    """Render the HTML page that shows a query, which is a text or a meme's card, beside its nearest memes."""
    template = _TEMPLATES.get_template("similar.html")
    return template.render(features=features, text=text, query=query, neighbours=neighbours)


def audit_page(
    memes: int, notes: Sequence[str], findings: Mapping[str, tuple[int, Sequence[Card]]], drawn: CollectionMap | None
) -> str:
    """Render the HTML page of an audit. `findings` has a count and the first cards under each title."""
    return _TEMPLATES.get_template("audit.html").render(memes=memes, notes=notes, findings=findings, drawn=drawn)
