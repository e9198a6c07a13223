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
    """What a head says of n memes."""

    logits: Array  # (n, k): they rank
    predicted: Array | None = None  # (n,) class indices
    probabilities: Array | None = None  # (n, k), only if calibrated

    def take(self, rows: Array) -> "Predictions":
        """Return the predictions for these rows alone."""
        return Predictions(
            logits=self.logits[rows],
            predicted=None if self.predicted is None else self.predicted[rows],
            probabilities=None if self.probabilities is None else self.probabilities[rows],
        )

    @property
    def class_scores(self) -> Array:
        """The probabilities (n, k), or the softmax of the logits where there is no calibration."""
        class_scores: Array = softmax(self.logits, axis=1) if self.probabilities is None else self.probabilities
        return class_scores

    def ranking(self, code: int) -> Array:
        """Return scores (n,) of one class against the rest, without the ties of probabilities that round to 1."""
        if self.logits.shape[1] == 2:
            margins: Array = self.logits[:, code] - self.logits[:, 1 - code]
            return margins
        logs: Array = log_softmax(self.logits, axis=1)[:, code]
        return logs


@dataclass(frozen=True, kw_only=True)
class Metrics(Tabular):
    """How well a model does on n labelled memes.

    A measure is None where it has no meaning. With several classes, each is the mean over one-against-the-rest.
    """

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
        """Return the measures as one row, or as a row of means and one for each label. `first` are leading columns."""
        if not self.by_label:
            return [first | self._columns()]
        by_label = {"mean": self, **self.by_label}
        return [first | {"label": label} | metrics._columns() for label, metrics in by_label.items()]

    def _columns(self) -> dict[str, object]:
        """Return the count, the measures and their intervals as the cells of a flat row."""
        return flat({name: getattr(self, name) for name in ("n", *METRICS, "intervals")})


def _resample_weights(groups: Array) -> Iterator[Array]:
    """Yield blocks (b, n) that say how often each resample draws each meme. The first row is the sample itself.

    Whole groups are drawn, since near-duplicates are no independent evidence. The draws are always the same for the
    same groups, so that those of two heads are paired.
    """
    members = np.unique(groups, return_inverse=True)[1]
    count = members.max() + 1
    random = np.random.default_rng(0)
    step = max(1, _CELLS // len(groups))
    yield np.ones((1, len(groups)))
    for start in range(0, RESAMPLES, step):
        picks = random.integers(count, size=(min(step, RESAMPLES - start), count))
        yield np.array([np.bincount(row, minlength=count) for row in picks], dtype=float)[:, members]


def _ranking_measures(positive: Array, scores: Array, weights: Array) -> tuple[Array, Array]:
    """Return the AUROC (b,) and the average precision (b,) under each row of `weights` (b, n).

    Both are NaN for a row that gives one of the classes no weight.
    """
    order = np.argsort(-scores)
    ends = np.r_[np.flatnonzero(np.diff(scores[order])), len(order) - 1]  # of each run of ties
    ordered = weights.take(order, axis=1)
    # These are (b, distinct scores), with each score in turn as the threshold.
    flagged = ordered.cumsum(axis=1).take(ends, axis=1)
    true_positives = (ordered * positive[order]).cumsum(axis=1).take(ends, axis=1)
    false_positives = flagged - true_positives
    new_positives = np.diff(true_positives, axis=1, prepend=0)
    negatives_above = false_positives - np.diff(false_positives, axis=1, prepend=0) / 2  # a tie counts half

    positives = true_positives[:, -1]
    negatives = false_positives[:, -1]
    pairs = np.where(negatives > 0, positives * negatives, np.nan)
    auroc = 1 - (new_positives * negatives_above).sum(axis=1) / pairs
    precision_sum = (new_positives * true_positives / flagged.clip(min=1e-9)).sum(axis=1)
    return auroc, precision_sum / np.where(pairs > 0, positives, np.nan)


def _measure(run: Predictions, y: Array, weights: Array) -> Draws:
    """Return every measure (b,) that these predictions allow, under each row of `weights` (b, n)."""
    class_count = run.logits.shape[1]
    ranked_classes = [1] if class_count == 2 else np.unique(y).tolist()
    by_class = np.array([_ranking_measures(y == code, run.ranking(code), weights) for code in ranked_classes])
    aurocs, average_precisions = _mean_of_defined(by_class)
    draws = {"auroc": aurocs, "average_precision": average_precisions}
    if run.predicted is not None:
        truth = np.eye(class_count)[y]
        guess = np.eye(class_count)[run.predicted]
        f1_by_class = 2 * weights @ (truth * guess) / (weights @ (truth + guess))
        draws["accuracy"] = weights @ (y == run.predicted) / weights.sum(axis=1)
        draws["macro_f1"] = _mean_of_defined(f1_by_class.T)
    if run.probabilities is not None:
        draws["calibration_error"] = _calibration_error(run.probabilities, y, weights)
    return draws


def _calibration_error(probabilities: Array, y: Array, weights: Array) -> Array:
    """Return the expected calibration error (b,) under each row of `weights` (b, n).

    It is that of the positive's probability for two classes, and that of the likeliest class's for more.
    """
    claimed_class = np.ones_like(y) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    claimed = probabilities[np.arange(len(y)), claimed_class]
    gaps = claimed - (y == claimed_class)
    bins = np.eye(_BINS)[(claimed * _BINS).astype(int).clip(max=_BINS - 1)]
    gap_by_bin = weights @ (bins * gaps[:, None])
    error: Array = np.abs(gap_by_bin).sum(axis=1) / weights.sum(axis=1)
    return error


def _mean_of_defined(by_class: Array) -> Array:
    """Return the mean along the first axis, without the values that are NaN."""
    mean: Array = np.nansum(by_class, axis=0) / np.isfinite(by_class).sum(axis=0)
    return mean


def auroc(run: Predictions, y: Array) -> float:
    """Return the predictions' AUROC, or NaN if all memes have one class."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(_measure(run, y, np.ones((1, len(y))))["auroc"][0])


def bootstrap(runs: Sequence[Predictions], y: Array, groups: Array, weights: Array | None = None) -> Draws:
    """Compute each measure on the memes as they are, and then on every resample of their groups.

    Each value is the mean over `runs`, such as one for each seed. `weights` (n,) say how many memes each stands for.
    """
    chunks = []
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample may lack a class
        for resampled in _resample_weights(groups):
            if weights is not None:
                resampled = resampled * weights
            by_run = _by_measure([_measure(run, y, resampled) for run in runs])
            chunks.append({name: np.mean(values, axis=0) for name, values in by_run.items()})
    return {name: np.concatenate(values) for name, values in _by_measure(chunks).items()}


def _by_measure(results: Sequence[Draws]) -> dict[str, list[Array]]:
    """Collect each measure's arrays from all the results. A measure that some result lacks is left out."""
    collected = {}
    for name in results[0]:
        if all(name in draws for draws in results):
            collected[name] = [draws[name] for draws in results]
    return collected


def interval(draws: Array) -> Interval:
    """Return the 95% percentile interval of one measure, from its values in `Draws`."""
    low, high = np.nanpercentile(draws[1:], [2.5, 97.5])
    return float(low), float(high)


def summarise(draws: Draws, n: int) -> Metrics:
    """Turn the bootstrap's draws on n memes into each measure's estimate and interval."""
    defined = {name: values for name, values in draws.items() if np.isfinite(values[0])}
    error = defined.get("calibration_error")
    if error is not None:
        # Resampling only ever adds noise to a sum of absolute gaps. Move the draws back around the estimate.
        recentred = error[1:] - np.median(error[1:]) + error[0]
        defined["calibration_error"] = np.r_[error[0], recentred.clip(min=0)]
    return Metrics(
        n=n,
        by_label={},
        intervals={name: interval(values) for name, values in defined.items()},
        **{name: float(defined[name][0]) if name in defined else None for name in METRICS},
    )


def measure(run: Predictions, y: Array, groups: Array) -> Metrics:
    """Return all measures of the predictions against `y`, with intervals from resampling whole groups."""
    return summarise(bootstrap([run], y, groups), len(y))


def mean_of_labels(by_label: Mapping[str, Draws]) -> Draws:
    """Average the draws over the labels, for each measure that all of them have.

    The labels' draws are of the same resamples, so the mean's interval allows for their correlation.
    """
    by_measure = _by_measure(list(by_label.values()))
    with np.errstate(invalid="ignore"):
        return {name: _mean_of_defined(np.array(values)) for name, values in by_measure.items()}


def summarise_labels(by_label: Mapping[str, Draws], n: int) -> Metrics:
    """Return the mean metrics over the labels. If there are several, its `by_label` has those of each."""
    mean = summarise(mean_of_labels(by_label), n)
    if len(by_label) == 1:
        return mean
    return replace(mean, by_label={label: summarise(draws, n) for label, draws in by_label.items()})
