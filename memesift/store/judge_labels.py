"""Keep the judge's labels, each its probability that a content is one to flag. They count for no verdict."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from memesift._core import splits
from memesift._core.records import Meme, digest
from memesift.store.catalog import Catalog
from memesift.store.memes import MemeTable


class JudgeLabel(NamedTuple):
    meme: Meme
    probability: float
    judge: str  # its name
    question: str  # the key of its model with its prompt. Empty for a label from a file


class JudgeLabelTable:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def put(self, labels: Iterable[JudgeLabel]) -> None:
        """Store each label in place of any earlier one of its content, unless its meme has just been forgotten."""
        statement = "INSERT OR REPLACE INTO judge_labels SELECT content, ?, ?, ? FROM memes WHERE content = ? LIMIT 1"
        rows = [(label.probability, label.judge, label.question, label.meme.content_key) for label in labels]
        with self._catalog.writing() as db:
            db.executemany(statement, rows)

    def remove_orphans(self) -> None:
        """Delete the labels of the contents that no meme has any more."""
        holders = "SELECT 1 FROM memes WHERE memes.content = judge_labels.content"
        with self._catalog.writing() as db:
            db.execute(f"DELETE FROM judge_labels WHERE NOT EXISTS ({holders})")

    def counts(self) -> dict[str, int]:
        """Count the contents that each judge has labelled."""
        with self._catalog.reading() as db:
            return dict(db.execute("SELECT judge, count(*) FROM judge_labels GROUP BY judge").fetchall())

    def all(self, datasets: Sequence[str] = ()) -> list[JudgeLabel]:
        """Return one label for each content that these datasets have, or that any dataset has."""
        return [copies[0] for copies in self._by_content(datasets)]

    def to_learn_from(self, datasets: Sequence[str] = ()) -> list[JudgeLabel]:
        """Return the labels to train on: those of the contents with no copy that is labelled, voted on or held out."""
        labels = []
        for copies in self._by_content(datasets):
            if all(_may_learn_from_judge(copy.meme) for copy in copies):
                labels.append(copies[0])
        return labels

    def version(self) -> str | None:
        """Return a hash that changes whenever the labels to learn from do, or None without any."""
        labels = [(label.meme.content_key, label.probability) for label in self.to_learn_from()]
        return digest(repr(labels)) if labels else None

    def _by_content(self, datasets: Sequence[str]) -> list[list[JudgeLabel]]:
        """Return a list for each labelled content of these datasets, or of all, with a label for each of its copies.

        The first copy in a list is from one of these datasets, and the others may be from any.
        """
        query = "SELECT key, probability, judge, question FROM judge_labels JOIN memes USING (content) ORDER BY key"
        with self._catalog.reading() as db:
            rows = db.execute(query).fetchall()
            memes = self._memes.by_keys([row["key"] for row in rows])
        labels = [
            JudgeLabel(meme=memes[key], probability=probability, judge=judge, question=question)
            for key, probability, judge, question in rows
        ]
        labels.sort(key=lambda label: label.meme.dataset not in datasets)
        by_content: dict[str, list[JudgeLabel]] = {}
        for label in labels:
            by_content.setdefault(label.meme.content_key, []).append(label)
        return [copies for copies in by_content.values() if not datasets or copies[0].meme.dataset in datasets]


def _may_learn_from_judge(meme: Meme) -> bool:
    """Tell whether a meme has neither a label nor a verdict, and is not held out."""
    return meme.label is None and meme.verdict is None and not splits.held_out(meme.splits)
