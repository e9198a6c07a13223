"""Classification metrics, with bootstrap intervals over duplicate groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import log_softmax, softmax

from memesift._core.records import Array
from memesift._core.tables import Tabular, flat

METRICS = ("auroc", "average_precision", "accuracy", "macro_f1", "calibration_error")
RESAMPLES = 1000
_BINS = 10
_CELLS = 4_000_000

Interval = tuple[float, float]
Draws = dict[str, Array]  # each measure on the memes as they are, then on every resample: (1 + RESAMPLES,)


@dataclass(frozen=True)
class Predictions:
    logits: Array  # (n, k): they rank
    predicted: Array | None = None  # (n,) class indices
    probabilities: Array | None = None  # (n, k), only if calibrated

    def take(self, rows: Array) -> "Predictions":
        parts = (self.predicted, self.probabilities)
        return Predictions(self.logits[rows], *(None if part is None else part[rows] for part in parts))

    @property
    def class_scores(self) -> Array:
        """(n, k): the probabilities, or what stands in for them where there is no calibration."""
        class_scores: Array = softmax(self.logits, axis=1) if self.probabilities is None else self.probabilities
        return class_scores

    def ranking(self, code: int) -> Array:
        """(n,) scores of one class against the rest, without the ties of probabilities that round to 1."""
        if self.logits.shape[1] == 2:
            margins: Array = self.logits[:, code] - self.logits[:, 1 - code]
            return margins
        logs: Array = log_softmax(self.logits, axis=1)[:, code]
        return logs


@dataclass(frozen=True, kw_only=True)
class Metrics(Tabular):
    """None where a measure has no meaning. With several classes, each is the mean over one-against-the-rest."""

    n: int
    auroc: float | None
    average_precision: float | None
    accuracy: float | None
    macro_f1: float | None
    calibration_error: float | None
    intervals: dict[str, Interval]  # 95%
    by_label: "dict[str, Metrics]" = field(default_factory=dict)  # with several labels. The rest is then their mean

    def _rows(self) -> list[dict[str, object]]:
        return self.table_rows()

    def table_rows(self, **first: object) -> list[dict[str, object]]:
        """Its own row, and then each label's. `first` are the leading columns."""
        labels = {"mean": self, **self.by_label} if self.by_label else {None: self}
        names = ("n", *METRICS, "intervals")
        return [
            first | ({"label": label} if label else {}) | flat({name: getattr(one, name) for name in names})
            for label, one in labels.items()
        ]


def _weights(groups: Array) -> Iterator[Array]:
    """Blocks (b, n) of bootstrap weights. Whole groups are drawn: near-duplicates are no independent evidence.

    Always the same for the same groups, so that the draws of two heads are paired.
    """
    members = np.unique(groups, return_inverse=True)[1]
    count = members.max() + 1
    random = np.random.default_rng(0)
    step = max(1, _CELLS // len(groups))
    yield np.ones((1, len(groups)))
    for start in range(0, RESAMPLES, step):
        picks = random.integers(count, size=(min(step, RESAMPLES - start), count))
        yield np.array([np.bincount(row, minlength=count) for row in picks], dtype=float)[:, members]


def _ranked(positive: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """AUROC and average precision, (b,) each."""
    order = np.argsort(-scores)
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]  # of each run of ties
    ordered = weights.take(order, axis=1)
    true, seen = ((ordered * part).cumsum(axis=1).take(ends, axis=1) for part in (positive[order], 1))
    gained = np.diff(true, axis=1, prepend=0)
    false = seen - true
    above = false - np.diff(false, axis=1, prepend=0) / 2
    pairs = np.where(false[:, -1] > 0, true[:, -1] * false[:, -1], np.nan)
    auroc = 1 - (gained * above).sum(axis=1) / pairs
    return auroc, (gained * true / seen.clip(min=1e-9)).sum(axis=1) / np.where(pairs > 0, true[:, -1], np.nan)


def _measure(run: Predictions, y: Array, weights: Array) -> Draws:
    count = run.logits.shape[1]
    total = weights.sum(axis=1)
    present = np.unique(y)
    ranked = np.array([_ranked(y == c, run.ranking(c), weights) for c in ([1] if count == 2 else present)])
    draws = dict(zip(("auroc", "average_precision"), _mean_of_defined(ranked), strict=True))
    if run.predicted is not None:
        truth = np.eye(count)[y]
        guess = np.eye(count)[run.predicted]
        draws["accuracy"] = weights @ (y == run.predicted) / total
        draws["macro_f1"] = _mean_of_defined((2 * weights @ (truth * guess) / (weights @ (truth + guess))).T)
    if run.probabilities is not None:
        # Two classes: the positive's probability. More: the likeliest class's.
        claimed_class = np.ones_like(y) if count == 2 else run.probabilities.argmax(axis=1)
        claimed = run.probabilities[np.arange(len(y)), claimed_class]
        bins = np.eye(_BINS)[(claimed * _BINS).astype(int).clip(max=_BINS - 1)]
        draws["calibration_error"] = np.abs(weights @ (bins * (claimed - (y == claimed_class))[:, None])).sum(1) / total
    return draws


def _mean_of_defined(by_class: Array) -> Array:
    mean: Array = np.nansum(by_class, axis=0) / np.isfinite(by_class).sum(axis=0)
    return mean


def auroc(run: Predictions, y: Array) -> float:
    """NaN for memes of one class."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(_measure(run, y, np.ones((1, len(y))))["auroc"][0])


def bootstrap(runs: Sequence[Predictions], y: Array, groups: Array, weights: Array | None = None) -> Draws:
    """The mean over runs, such as one for each seed. `weights` (n,) say how many memes each stands for."""
    chunks = []
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample may lack a class
        for resampled in _weights(groups):
            each = [_measure(run, y, resampled if weights is None else resampled * weights) for run in runs]
            chunks.append({name: np.mean([draws[name] for draws in each], axis=0) for name in each[0]})
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def interval(draws: Array) -> Interval:
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return float(low), float(high)


def summarise(draws: Draws, n: int) -> Metrics:
    defined = {name: values for name, values in draws.items() if np.isfinite(values[0])}
    error = defined.get("calibration_error")
    if error is not None:
        # Resampling only ever adds noise to a sum of absolute gaps. Move the draws back around the estimate.
        defined["calibration_error"] = np.r_[error[0], (error[1:] - np.median(error[1:]) + error[0]).clip(min=0)]
    return Metrics(
        n=n,
        by_label={},
        intervals={name: interval(values) for name, values in defined.items()},
        **{name: float(defined[name][0]) if name in defined else None for name in METRICS},
    )


def measure(run: Predictions, y: Array, groups: Array) -> Metrics:
    return summarise(bootstrap([run], y, groups), len(y))


def mean_of_labels(by_label: Mapping[str, Draws]) -> Draws:
    """The labels' draws are of the same resamples, so the mean's interval allows for their correlation."""
    each = list(by_label.values())
    with np.errstate(invalid="ignore"):
        return {
            name: _mean_of_defined(np.array([draws[name] for draws in each]))
            for name in each[0]
            if all(name in draws for draws in each)
        }


def summarise_labels(by_label: Mapping[str, Draws], n: int) -> Metrics:
    own = {label: summarise(draws, n) for label, draws in by_label.items()} if len(by_label) > 1 else {}
    return replace(summarise(mean_of_labels(by_label), n), by_label=own)
