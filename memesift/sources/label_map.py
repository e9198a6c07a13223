"""Map the label values of a whole job to 1 and 0, where that is certain."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from memesift._core.errors import InputError
from memesift._core.spelling import argument
from memesift.sources import columns
from memesift.sources.labels import (
    Ballot,
    Votes,
    all_values,
    is_fraction,
    is_missing,
    spelling,
    to_binary,
    unjudged_among,
    verdict,
)

_MAX_LISTED = 20


class LabelMap:
    """A label map gives the label of a row's votes. `places` has all votes, with where they first stand.

    An uncertain value raises `InputError`. With `positive`, every other value is 0.

    `[0, 1, 1]` is read as three raters' votes, of which the majority counts. `["funny", "hateful"]` is read as tags, of
    which one positive is enough. A list is votes if it contradicts itself or repeats a value. All lists are votes if
    most of them repeat a value, or if any repeats a positive one.
    """

    def __init__(self, places: Mapping[Votes, str], positive: Sequence[str]) -> None:
        self._places = places
        self._positive = positive
        ballots: dict[Ballot, str] = {}
        for votes, place in places.items():
            for ballot in votes:
                ballots.setdefault(ballot, place)
        self._meanings = {value: to_binary(value, positive) for ballot in ballots for value in ballot}
        self._unjudged = unjudged_among(self._meanings, positive)
        lists = [ballot for ballot in ballots if len(ballot) > 1]
        if len(lists) > 1 and not positive and all(map(_is_one_hot, lists)):
            raise InputError(
                f"{ballots[lists[0]]}: every list of labels has one 1, so they may be classes or votes. Name the "
                f"positive class's place, as in {columns.argument_for('label', 'labels.1')}, "
                f"or count them as votes with {argument('positive', ['1'])}."
            )
        repeats = [_repeated(ballot) for ballot in lists]
        repeating = [values for values in repeats if values]
        repeats_positive = any(self._meanings[value] for values in repeating for value in values)
        self._lists_are_votes = 2 * len(repeating) > len(lists) or repeats_positive
        for ballot, place in ballots.items():
            self._check(self._judged(ballot), place)
        self._labels = {votes: _majority([self._label_of(ballot) for ballot in votes]) for votes in places}

    def __getitem__(self, votes: Votes) -> int | None:
        """Return the label of a row's votes: 1, 0, or None if they tie, say nothing or were never seen."""
        return self._labels.get(votes)

    def _judged(self, values: Iterable[str]) -> list[str]:
        """Return the values without those that mean that a meme was not judged."""
        return [value for value in values if value not in self._unjudged]

    def _are_votes(self, values: list[str]) -> bool:
        """Tell whether a list holds raters' votes, and not tags."""
        return self._lists_are_votes or bool(_repeated(values))

    def _check(self, values: list[str], place: str) -> None:
        """Refuse an uncertain value, unless it is a tag beside a verdict, as a meme's target may be."""
        uncertain = [value for value in values if self._meanings[value] is None]
        if not uncertain:
            return
        repeats_verdict = any(self._meanings[value] is not None for value in _repeated(values))
        has_number = any(value[-1].isdigit() for value in uncertain)
        are_tags = len(uncertain) < len(values) and not (self._lists_are_votes or repeats_verdict or has_number)
        if not are_tags:
            raise InputError(f"{place}: {self._advice(uncertain[0])}")

    def _advice(self, uncertain: str) -> str:
        """Say why a value gives no label, and which arguments would settle it."""
        judged = self._judged(self._meanings)
        positive = [value for value in judged if self._meanings[value] == 1]
        fractions = [value for value in judged if is_fraction(value)]
        choose_column = columns.argument_for("label")
        if len(fractions) > 1 or (fractions and not positive):
            return (
                f"the labels are fractions, such as {fractions[0]!r}, which are no classes. Choose another column with "
                f"{choose_column}. If they are a judge's probabilities, embed without that column, and import "
                "them with `memesift label --column probability=NAME`."
            )
        return (
            f"can't tell whether the label {uncertain!r} is positive. The values are {_listed(judged)}. Name each "
            f"positive one, as in {argument('positive', positive or [uncertain])} (the others become negative), "
            f"or choose another column with {choose_column}."
        )

    def _label_of(self, ballot: Ballot) -> int | None:
        """Return one ballot's label, by the majority of its values. A mere tag does not oppose a positive one."""
        values = self._judged(ballot)
        if not self._are_votes(values) and any(self._meanings[value] == 1 for value in values):
            values = [value for value in values if self._meanings[value] == 1 or verdict(value) == 0]
        return _majority([self._meanings[value] for value in values])

    def check_positive(self) -> None:
        """Refuse a positive value that no row has, since it may be a typo."""
        spellings = set(map(spelling, self._meanings))
        for value in self._positive:
            if spelling(value) not in spellings:
                known = _listed(self._meanings)
                raise InputError(f"{argument('positive')} {value!r} matches no label. The values are {known}.")

    def notes(self) -> list[str]:
        """Return notes on what the user might not expect: negative values, unjudged ones, majorities and ties."""
        notes = []
        if self._positive and self._places:
            negative = [value for value in self._judged(self._meanings) if self._meanings[value] == 0]
            notes.append(f"{argument('positive')} leaves these labels negative: {_listed(negative)}")
        marks = sorted(value for value in self._unjudged if not is_missing(value))
        if marks:
            notes.append(f"these values mean that a meme was not judged, so they give no label: {_listed(marks)}")
        mixed = [votes for votes in self._places if self._has_both_classes(votes)]
        contested = [votes for votes in mixed if self._is_contested(votes)]
        if contested:
            notes.append(f"where a row's labels disagree, as at {self._places[contested[0]]}, the majority counts")
        ties = [votes for votes in mixed if self._labels[votes] is None]
        if ties:
            notes.append(f"a tie, as at {self._places[ties[0]]}, gives no label")
        return notes

    def _has_both_classes(self, votes: Votes) -> bool:
        meanings = {self._meanings[value] for value in self._judged(all_values(votes))}
        return meanings >= {0, 1}

    def _is_contested(self, votes: Votes) -> bool:
        """Tell whether a row's negative values oppose its positive ones, and are not just other tags."""
        values = self._judged(all_values(votes))
        return self._are_votes(values) or len(votes) > 1 or 0 in map(verdict, values)


def _listed(values: Iterable[str]) -> str:
    """Quote the first values for a message."""
    shown = list(map(repr, values))
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED:] = ["..."]
    return ", ".join(shown) or "none"


def _majority(labels: Sequence[int | None]) -> int | None:
    """Return whichever of 1 and 0 is more frequent, or None in a tie."""
    lead = labels.count(1) - labels.count(0)
    return int(lead > 0) if lead else None


def _repeated(ballot: Sequence[str]) -> list[str]:
    """Return the values that a ballot holds more than once, in any spelling."""
    counts = Counter(map(spelling, ballot))
    return [value for value in ballot if counts[spelling(value)] > 1]


def _is_one_hot(ballot: Ballot) -> bool:
    """Tell whether a ballot is a single 1 among 0s."""
    counts = Counter(map(spelling, ballot))
    return counts["1"] == 1 and counts["0"] == len(ballot) - 1
