"""The judge's labels: its probability that a content is one to flag. They are no votes, and make no verdict."""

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
        """Each replaces any earlier one of its content. That of a meme which has just been forgotten is dropped."""
        statement = "INSERT OR REPLACE INTO judge_labels SELECT content, ?, ?, ? FROM memes WHERE content = ? LIMIT 1"
        rows = [(label.probability, label.judge, label.question, label.meme.content_key) for label in labels]
        with self._catalog.writing() as db:
            db.executemany(statement, rows)

    def remove_orphans(self) -> None:
        holders = "SELECT 1 FROM memes WHERE memes.content = judge_labels.content"
        with self._catalog.writing() as db:
            db.execute(f"DELETE FROM judge_labels WHERE NOT EXISTS ({holders})")

    def counts(self) -> dict[str, int]:
        """Count the contents that each judge has labelled."""
        with self._catalog.reading() as db:
            return dict(db.execute("SELECT judge, count(*) FROM judge_labels GROUP BY judge").fetchall())

    def all(self, datasets: Sequence[str] = ()) -> list[JudgeLabel]:
        """Return one for each content that these datasets have, or any dataset."""
        return [copies[0] for copies in self._by_content(datasets)]

    def to_learn_from(self, datasets: Sequence[str] = ()) -> list[JudgeLabel]:
        """Leave out each content that a person has labelled or voted on, or that is held out, in any of its copies."""
        return [copies[0] for copies in self._by_content(datasets) if all(_is_open(copy.meme) for copy in copies)]

    def version(self) -> str | None:
        """Return what changes whenever the labels to learn from do, or None without any."""
        labels = [(label.meme.content_key, label.probability) for label in self.to_learn_from()]
        return digest(repr(labels)) if labels else None

    def _by_content(self, datasets: Sequence[str]) -> list[list[JudgeLabel]]:
        """Return the copies of each content. One of these datasets comes first."""
        query = "SELECT key, probability, judge, question FROM judge_labels JOIN memes USING (content) ORDER BY key"
        with self._catalog.reading() as db:
            rows = db.execute(query).fetchall()
            memes = self._memes.by_keys([row["key"] for row in rows])
        contents: dict[str, list[JudgeLabel]] = {}
        for key, *label in sorted(rows, key=lambda row: memes[row["key"]].dataset not in datasets):
            contents.setdefault(memes[key].content_key, []).append(JudgeLabel(memes[key], *label))
        return [copies for copies in contents.values() if not datasets or copies[0].meme.dataset in datasets]


def _is_open(meme: Meme) -> bool:
    return meme.label is None and meme.verdict is None and not splits.held_out(meme.splits)
