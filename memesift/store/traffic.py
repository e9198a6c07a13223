"""Count and sample the memes outside the validation and test splits. The copies of a content count once."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from memesift._core import splits
from memesift._core.errors import InputError
from memesift._core.records import Meme
from memesift.store.catalog import LIST, Catalog
from memesift.store.meme_rows import split_names
from memesift.store.memes import IS_MEME, MemeTable

_RECENT = 200_000  # contents that a sample is drawn from
_SHUFFLED = "key * 2654435761 % 4294967296"  # Knuth's multiplicative hash
_DAYS = 28
_COMPLETE = 0.95  # of a dataset's contents
_IS_UNTHINNED = "key > coalesce((SELECT last FROM thinned WHERE thinned.dataset = memes.dataset), 0)"


class DatasetCounts(NamedTuple):
    contents: int
    given_labels: int
    labelled: int
    reviewed: int  # those with a given label or with votes
    thinned: int  # those whose unlabelled neighbours in time have been forgotten

    @property
    def came_labelled(self) -> bool:
        """Tell whether nearly all of the dataset's contents have a label from their source."""
        return self.given_labels >= _COMPLETE * self.contents

    @property
    def is_traffic(self) -> bool:
        """Tell whether a real part of the dataset was never reviewed. Otherwise it is a labelled set."""
        return bool(self.thinned) or self.reviewed < _COMPLETE * self.contents


class Content(NamedTuple):
    meme: int  # the key of its first meme
    is_labelled: bool
    is_flagged: bool
    score: float | None  # None if no decision on it is stored


class Traffic:
    """Each method takes the names of some datasets, where none means all."""

    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def _rows(self, query: str, datasets: Sequence[str], **parameters: object) -> list[Any]:
        """Return the rows of a query whose `{within}` stands for these datasets' memes that are not held out."""
        within = f"{IS_MEME} AND listings IN {LIST.replace('?', ':listings')}"
        if datasets:
            within += f" AND dataset IN {LIST.replace('?', ':datasets')}"
        with self._catalog.reading() as db:
            stored = [listings for (listings,) in db.execute("SELECT DISTINCT listings FROM memes")]
            trainable = [listings for listings in stored if not splits.held_out(split_names(listings))]
            parameters |= {"listings": json.dumps(trainable), "datasets": json.dumps(list(datasets))}
            return [tuple(row) for row in db.execute(query.format(within=within), parameters)]

    def counts(self, datasets: Sequence[str]) -> dict[str, DatasetCounts]:
        """Count each dataset's contents, and how many of them are labelled or reviewed."""
        contents = (
            "SELECT dataset, max(given_label) AS given, max(label) AS label, "
            "max(coalesce(verdict, given_label)) AS reviewed, "
            f"NOT max({_IS_UNTHINNED}) AS is_thinned FROM memes WHERE {{within}} GROUP BY dataset, content"
        )
        sums = "count(*), count(given), count(label), count(reviewed), sum(is_thinned)"
        query = f"SELECT dataset, {sums} FROM ({contents}) GROUP BY dataset"
        return {dataset: DatasetCounts(*counts) for dataset, *counts in self._rows(query, datasets)}

    def having(self, datasets: Sequence[str], contents: Sequence[str]) -> set[str]:
        """Return those of these contents that these datasets have."""
        query = "SELECT content FROM memes WHERE content IN (SELECT value FROM json_each(:contents)) AND {within}"
        return {content for (content,) in self._rows(query, datasets, contents=json.dumps(list(contents)))}

    def sample(self, datasets: Sequence[str], max_count: int) -> list[Meme]:
        """Return a meme for each of some recent contents, whatever their labels. They are the same each time."""
        firsts = f"SELECT min(key) AS key FROM memes WHERE {{within}} AND {_IS_UNTHINNED} GROUP BY content"
        recent = f"{firsts} ORDER BY 1 DESC LIMIT {_RECENT}"
        query = f"SELECT key FROM ({recent}) ORDER BY {_SHUFFLED} LIMIT :count"
        keys = sorted(key for (key,) in self._rows(query, datasets, count=max_count))
        memes = self._memes.by_keys(keys)
        return [memes[key] for key in keys if key in memes]

    def arrived(self, datasets: Sequence[str], after: int, last: int) -> list[Content]:
        """Return the contents that first came with a meme whose key is above `after`, and up to `last`."""
        query = (
            "SELECT min(key), count(label) > 0, coalesce(max(severity), 0) > 0, max(score) "
            "FROM memes LEFT JOIN decisions ON meme = key WHERE key > :after AND key <= :last AND {within} "
            f"AND {_IS_UNTHINNED} "
            "AND (:after = 0 OR NOT EXISTS (SELECT 1 FROM memes AS old WHERE old.content = memes.content "
            "AND old.key <= :after AND {within})) GROUP BY content"
        )
        return [Content(*row) for row in self._rows(query, datasets, after=after, last=last)]

    def per_day(self, datasets: Sequence[str]) -> float:
        """Return how many new contents come on a day, over the last four weeks that the store has.

        Where there are other days, it leaves out today, and then the first, which may hold a backlog.
        """
        day = "julianday(date(min(added))) - julianday(date()) AS day"
        firsts = f"SELECT {day} FROM memes WHERE {{within}} AND {_IS_UNTHINNED} GROUP BY content"
        counts: dict[float, int] = dict(self._rows(f"SELECT day, count(*) FROM ({firsts}) GROUP BY day", datasets))
        if not counts:
            raise InputError(f"{self._catalog.folder}: has no recent memes, by which to tell how many come on a day.")
        if len(counts) > 1:
            counts.pop(0, None)  # today, since days are counted from it
        last = max(counts)
        start = max((day for day in counts if day <= last - _DAYS), default=min(counts))
        if start == last:
            return counts[last]
        return sum(count for day, count in counts.items() if day > start) / (last - start)

    def mark_thinned(self, memes: Sequence[Meme]) -> None:
        """Record that these memes are about to go for their age, while labelled ones of their time may stay."""
        statement = (
            "INSERT INTO thinned VALUES (?, ?) ON CONFLICT (dataset) DO UPDATE SET last = max(last, excluded.last)"
        )
        unlabelled = [meme for meme in memes if meme.label is None and not splits.held_out(meme.splits)]
        with self._catalog.writing() as db:
            keys = self._memes.keys(unlabelled)
            db.executemany(statement, [(dataset, key) for (dataset, _), key in keys.items()])
