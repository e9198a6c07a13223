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
    """One head's scores, which make one line in each plot."""

    name: str
    scores: Array  # (n,)
    probabilities: Array | None  # (n,)


def line_style(index: int) -> tuple[str, str]:
    """Return the colour and the dashes of the series with this index, for its line and for a page's legend."""
    cycle, colour = divmod(index, len(_COLOURS))
    return _COLOURS[colour], _DASHES[cycle % len(_DASHES)]


def comparison_plots(truth: Array, series: Sequence[Series]) -> dict[str, bytes]:
    """Return the ROC, precision-recall and calibration plots as SVG, by their titles. `truth` is (n,) booleans."""
    prevalence = truth.mean()
    roc = _axes("False positive rate", "Recall", chance=(0, 1))
    precision = _axes("Recall", "Precision", chance=(prevalence, prevalence))
    calibration = _axes("Predicted probability", "Observed share", chance=(0, 1))
    for index, line in enumerate(series):
        colour, dashes = line_style(index)
        style = {"color": colour, "linestyle": dashes, "linewidth": 1 if index else 1.8, "zorder": 100 - index}
        false_rates, true_rates, _ = roc_curve(truth, line.scores)
        roc.plot(false_rates, true_rates, **style)
        precisions, recalls, _ = precision_recall_curve(truth, line.scores, drop_intermediate=True)
        precision.plot(recalls[:-1], precisions[:-1], **style)
        if line.probabilities is not None:
            bins = int(np.clip(len(truth) // 50, 3, 10))
            observed, predicted = calibration_curve(truth, line.probabilities, n_bins=bins, strategy="quantile")
            calibration.plot(predicted, observed, marker=".", **style)
    return {"ROC": _svg(roc), "Precision and recall": _svg(precision), "Calibration": _svg(calibration)}


def _axes(across: str, up: str, chance: tuple[float, float]) -> Any:
    """Return new axes from 0 to 1 with these labels, and a grey line whose two ends have the heights `chance`."""
    axes = Figure(figsize=(3.8, 3.6), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up, xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    axes.plot((0, 1), chance, color="#bbbbbb", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> bytes:
    """Render the axes' figure as SVG, with the same bytes on every run."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "memesift"}):
        axes.figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()
