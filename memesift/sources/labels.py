"""Label values as people write them, mapped to 1 and 0 only where that is certain."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from memesift._core.errors import InputError
from memesift.sources.columns import plain

Ballot = tuple[str, ...]  # what one rater said of a meme: one value, or a list of tags or votes
Votes = tuple[Ballot, ...]  # one row's

_BAD = r"(hate|hateful|hate ?speech|harmful|offensive?|misogynous|misogynistic|toxic|abusive)"
_POSITIVE = re.compile(rf"1|true|yes|y|block|((somewhat|partially|slightly|very|hateful) )?{_BAD}")
_NEGATIVE = re.compile(rf"0|false|no|n|allow|harmless|benign|(not|non|no) ?{_BAD}")
_EMPTY = re.compile(r"na|n a|nan|null")
_NOT_JUDGED = re.compile(
    r"-1|-100|\?+|-+|no ?labels?|unknown|unclear|skip(ped)?|pending|to ?do|tbd|to (label|review)|not a meme"
    r"|(un|not )(labell?ed|judged|annotated|reviewed|rated|sorted|sure|decided|defined|checked|verified)( yet)?"
    r"|(don ?t|do not) know|(can ?t|cannot) (tell|say|decide)"
)
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)')(\s*:)?""")


@lru_cache(4096)
def spelling(value: str) -> str:
    """The same for `1` and `1.0`, and for `Not_Hateful` and `not hateful`."""
    if re.fullmatch(r"[-+]?\d{1,15}([.,]\d*)?([eE][-+]?\d{1,2})?", value.strip()):
        return f"{float(value.replace(',', '.')):.15g}"
    return plain(value) or value.strip()


def is_missing(value: str) -> bool:
    return bool(_EMPTY.fullmatch(spelling(value)))


def is_unjudged(value: str) -> bool:
    return is_missing(value) or bool(_NOT_JUDGED.fullmatch(spelling(value)))


def verdict(value: str) -> int | None:
    word = spelling(value)
    return 1 if _POSITIVE.fullmatch(word) else 0 if _NEGATIVE.fullmatch(word) else None


def to_binary(value: str, positive: Sequence[str]) -> int | None:
    """With `positive`, every other value is 0. Without, None where it is uncertain."""
    return int(spelling(value) in map(spelling, positive)) if positive else verdict(value)


def class_of(name: str) -> int | None:
    """`hateful` and `not_hateful` name one. `1` or `y` may well be one folder of many that share out the files."""
    return verdict(name) if re.search(rf"{_BAD}|harmless|benign", spelling(name)) else None


@lru_cache(4096)
def items(cell: str, positive: tuple[str, ...] = ()) -> Ballot:
    """A cell may hold a list: `a, b`, `['a', 'b']`, `[0 1 1]` or `{"choices": ["a", "b"]}`."""
    if spelling(cell) in map(spelling, positive) or len(cell) > 2000 or re.fullmatch(r"[-+]?\d+,\d+", cell):
        return (cell,)
    if cell[0] in "[{(" and cell[-1] in "]})":
        quoted = [double or single for double, single, is_key in _QUOTED.findall(cell) if not is_key]
        parts = quoted or re.split(r"[,;]|(?<=[\d.])\s+(?=[-\d])", re.sub(r"[][{}]", "", _QUOTED.sub("", cell[1:-1])))
    else:
        parts = re.split(r"[,;|]", cell)
    return tuple(part.strip() for part in parts if part.strip())


def _listed(values: Iterable[str]) -> str:
    shown = list(map(repr, values))
    return ", ".join(shown[:20]) + ", ..." * (len(shown) > 20) or "none"


def _majority(labels: Sequence[int | None]) -> int | None:
    lead = labels.count(1) - labels.count(0)
    return int(lead > 0) if lead else None


def _repeated(ballot: Sequence[str]) -> list[str]:
    counts = Counter(map(spelling, ballot))
    return [value for value in ballot if counts[spelling(value)] > 1]


def _is_one_hot(ballot: Ballot) -> bool:
    return sorted(map(spelling, ballot)) == ["0"] * (len(ballot) - 1) + ["1"]


class LabelMap:
    """What the labels of one job mean. It refuses to guess. `places` says where each row's labels first stand.

    With `positive`, every other value is 0. A list is tags, of which one positive is enough, or votes, of which the
    majority counts. It is votes where it contradicts itself or repeats a value. All lists are votes where most do
    repeat one, or any repeats a positive one.
    """

    def __init__(self, places: Mapping[Votes, str], positive: Sequence[str]) -> None:
        self._places = places
        self._positive = positive
        ballots = {ballot: place for votes, place in reversed(list(places.items())) for ballot in votes}
        self._values = {value: to_binary(value, positive) for votes in places for ballot in votes for value in ballot}
        self._unjudged = {value for value, label in self._values.items() if label != 1 and is_unjudged(value)}
        if {spelling(value) for value in self._values if not is_missing(value)} in ({"-1", "1"}, {"-", "+"}):
            # These are two classes, or a class and a mark. Only `positive` tells.
            self._unjudged = set(filter(is_missing, self._unjudged))
        lists = [ballot for ballot in ballots if len(ballot) > 1]
        repeats = [_repeated(ballot) for ballot in lists]
        self._are_votes = 2 * sum(map(bool, repeats)) > len(lists) or any(self._values[v] for r in repeats for v in r)
        if len(lists) > 1 and not positive and all(map(_is_one_hot, lists)):
            raise InputError(
                f"{ballots[lists[-1]]}: every list of labels has one 1, so they may be classes or votes. Name the "
                "positive class's place, as in --column label=labels.1, or count them as votes with --positive 1."
            )
        for ballot in reversed(ballots):
            self._check(self._judged(ballot), ballots[ballot])
        self._labels = {votes: self._label(votes) for votes in places}

    def _judged(self, ballot: Ballot) -> list[str]:
        return [value for value in ballot if value not in self._unjudged]

    def _is_votes(self, values: list[str]) -> bool:
        return self._are_votes or bool(_repeated(values))

    def _check(self, values: list[str], place: str) -> None:
        """Beside a verdict, a word that is none is a tag, such as HarMeme's target. Among votes, it is one."""
        unsure = [value for value in values if self._values[value] is None]
        repeats_verdict = any(self._values[value] is not None for value in _repeated(values))
        is_vote = self._are_votes or repeats_verdict or any(value[-1].isdigit() for value in unsure)
        is_tag = not is_vote and len(unsure) < len(values)
        if unsure and not is_tag:
            flags = [value for value, label in self._values.items() if label == 1] or unsure[:1]
            raise InputError(
                f"{place}: can't tell whether the label {unsure[0]!r} is positive. "
                f"The values are {_listed(self._judged(tuple(self._values)))}. Name each positive one, as in "
                f"{' '.join(f'--positive {shlex.quote(value)}' for value in flags)} (the others become negative), "
                "or choose another column with --column label=NAME."
            )

    def _of_ballot(self, ballot: Ballot) -> int | None:
        values = self._judged(ballot)
        if not self._is_votes(values) and any(self._values[value] == 1 for value in values):
            values = [value for value in values if self._values[value] == 1 or verdict(value) == 0]
        return _majority([self._values[value] for value in values])

    def _label(self, votes: Votes) -> int | None:
        return _majority([self._of_ballot(ballot) for ballot in votes])

    def __getitem__(self, votes: Votes) -> int | None:
        return self._labels.get(votes)

    def check_positive(self) -> None:
        """Catches a typo."""
        spellings = set(map(spelling, self._values))
        absent = [value for value in self._positive if spelling(value) not in spellings]
        if absent:
            raise InputError(f"--positive {absent[0]!r} matches no label. The values are {_listed(self._values)}.")

    def notes(self) -> list[str]:
        notes = []
        judged = self._judged(tuple(self._values))
        if self._positive and self._places:
            negative = (value for value in judged if self._values[value] == 0)
            notes.append(f"--positive leaves these labels negative: {_listed(negative)}")
        marks = sorted(value for value in self._unjudged if not is_missing(value))
        if marks:
            notes.append(f"these values mean that a meme was not judged, so they give no label: {_listed(marks)}")
        cast = {votes: [v for ballot in votes for v in self._judged(ballot)] for votes in self._places}
        split = [votes for votes, values in cast.items() if {0, 1} <= set(map(self._values.get, values))]
        contested = [v for v in split if self._is_votes(cast[v]) or len(v) > 1 or 0 in map(verdict, cast[v])]
        if contested:
            notes.append(f"where a row's labels disagree, as at {self._places[contested[0]]}, the majority counts")
        ties = [votes for votes in split if self._labels[votes] is None]
        if ties:
            notes.append(f"a tie, as at {self._places[ties[0]]}, gives no label")
        return notes
