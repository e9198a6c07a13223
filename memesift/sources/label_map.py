"""Map the label values of a whole job to 1 and 0, where that is certain."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from memesift._core.errors import InputError
from memesift.sources.labels import (
    Ballot,
    Votes,
    is_fraction,
    is_missing,
    spelling,
    to_binary,
    unjudged_among,
    verdict,
)

_MAX_LISTED = 20


class LabelMap:
    """The label of each row's votes. `places` says where those first stand. An uncertain value raises `InputError`.

    With `positive`, every other value is 0. `[0, 1, 1]` is read as three raters' votes, of which the majority counts.
    `["funny", "hateful"]` is read as tags, of which one positive is enough. A list is votes if it contradicts itself
    or repeats a value. All lists are votes if most of them repeat a value, or if any repeats a positive one.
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
                "positive class's place, as in --column label=labels.1, or count them as votes with --positive 1."
            )
        repeats = [_repeated(ballot) for ballot in lists]
        most_repeat = 2 * sum(map(bool, repeats)) > len(lists)
        self._lists_are_votes = most_repeat or any(self._meanings[value] for values in repeats for value in values)
        for ballot, place in ballots.items():
            self._check(self._judged(ballot), place)
        self._labels = {votes: _majority([self._label_of(ballot) for ballot in votes]) for votes in places}

    def __getitem__(self, votes: Votes) -> int | None:
        return self._labels.get(votes)

    def _judged(self, values: Iterable[str]) -> list[str]:
        return [value for value in values if value not in self._unjudged]

    def _are_votes(self, values: list[str]) -> bool:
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
        judged = self._judged(self._meanings)
        positive = [value for value in judged if self._meanings[value] == 1]
        fractions = list(filter(is_fraction, judged))
        if len(fractions) > 1 or (fractions and not positive):
            return (
                f"the labels are fractions, such as {fractions[0]!r}, which are no classes. Choose another column with "
                "--column label=NAME. If they are a judge's probabilities, embed without that column, and import "
                "them with `memesift label --column probability=NAME`."
            )
        flags = " ".join(f"--positive {shlex.quote(value)}" for value in positive or [uncertain])
        return (
            f"can't tell whether the label {uncertain!r} is positive. The values are {_listed(judged)}. Name each "
            f"positive one, as in {flags} (the others become negative), or choose another column with "
            "--column label=NAME."
        )

    def _label_of(self, ballot: Ballot) -> int | None:
        values = self._judged(ballot)
        if not self._are_votes(values) and any(self._meanings[value] == 1 for value in values):
            values = [value for value in values if self._meanings[value] == 1 or verdict(value) == 0]
        return _majority([self._meanings[value] for value in values])

    def check_positive(self) -> None:
        """Refuse a positive value that no row has, since it may be a typo."""
        spellings = set(map(spelling, self._meanings))
        for value in self._positive:
            if spelling(value) not in spellings:
                raise InputError(f"--positive {value!r} matches no label. The values are {_listed(self._meanings)}.")

    def notes(self) -> list[str]:
        notes = []
        if self._positive and self._places:
            negative = [value for value in self._judged(self._meanings) if self._meanings[value] == 0]
            notes.append(f"--positive leaves these labels negative: {_listed(negative)}")
        marks = sorted(value for value in self._unjudged if not is_missing(value))
        if marks:
            notes.append(f"these values mean that a meme was not judged, so they give no label: {_listed(marks)}")
        mixed = [votes for votes in self._places if {0, 1} <= {self._meanings[value] for value in self._cast(votes)}]
        contested = list(filter(self._is_contested, mixed))
        if contested:
            notes.append(f"where a row's labels disagree, as at {self._places[contested[0]]}, the majority counts")
        ties = [votes for votes in mixed if self._labels[votes] is None]
        if ties:
            notes.append(f"a tie, as at {self._places[ties[0]]}, gives no label")
        return notes

    def _cast(self, votes: Votes) -> list[str]:
        return self._judged(value for ballot in votes for value in ballot)

    def _is_contested(self, votes: Votes) -> bool:
        """Tell whether a row's negative values oppose its positive ones, and are not just other tags."""
        values = self._cast(votes)
        return self._are_votes(values) or len(votes) > 1 or 0 in map(verdict, values)


def _listed(values: Iterable[str]) -> str:
    shown = list(map(repr, values))
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED:] = ["..."]
    return ", ".join(shown) or "none"


def _majority(labels: Sequence[int | None]) -> int | None:
    lead = labels.count(1) - labels.count(0)
    return int(lead > 0) if lead else None


def _repeated(ballot: Sequence[str]) -> list[str]:
    counts = Counter(map(spelling, ballot))
    return [value for value in ballot if counts[spelling(value)] > 1]


def _is_one_hot(ballot: Ballot) -> bool:
    counts = Counter(map(spelling, ballot))
    return counts["1"] == 1 and counts["0"] == len(ballot) - 1
