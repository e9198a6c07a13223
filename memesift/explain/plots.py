"""ROC, precision-recall and calibration plots, as SVG."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from memesift._core.records import Array

# Okabe and Ito's colours, which colour-blind readers tell apart. Further lines are dashed.
_COLOURS = ["#000000", "#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"]
_DASHES = ["solid", "dashed", "dotted"]


@dataclass(frozen=True)
class Series:
    name: str
    scores: Array  # (n,)
    probabilities: Array | None  # (n,)


def line_style(place: int) -> tuple[str, str]:
    """The colour and dashes of the series at this place, for a page's legend."""
    return _COLOURS[place % len(_COLOURS)], _DASHES[place // len(_COLOURS) % len(_DASHES)]


def comparison_plots(truth: Array, series: Sequence[Series]) -> dict[str, bytes]:
    """Title -> SVG. `truth` is (n,) booleans."""
    roc = _axes("False positive rate", "Recall", chance=(0, 1))
    precision = _axes("Recall", "Precision", chance=(truth.mean(),) * 2)
    calibration = _axes("Predicted probability", "Observed share", chance=(0, 1))
    for place, one in enumerate(series):
        colour, dashes = line_style(place)
        style = {"color": colour, "linestyle": dashes, "linewidth": 1 if place else 1.8, "zorder": 100 - place}
        roc.plot(*roc_curve(truth, one.scores)[:2], **style)
        precisions, recalls, _ = precision_recall_curve(truth, one.scores, drop_intermediate=True)
        precision.plot(recalls[:-1], precisions[:-1], **style)
        if one.probabilities is not None:
            bins = int(np.clip(len(truth) // 50, 3, 10))
            observed, predicted = calibration_curve(truth, one.probabilities, n_bins=bins, strategy="quantile")
            calibration.plot(predicted, observed, marker=".", **style)
    return {"ROC": _svg(roc), "Precision and recall": _svg(precision), "Calibration": _svg(calibration)}


def _axes(across: str, up: str, chance: tuple[float, float]) -> Any:
    axes = Figure(figsize=(3.8, 3.6), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.plot((0, 1), chance, color="#bbbbbb", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "memesift"}):
        axes.figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
