"""Which contents still need a label. A known image with a new text is a new content."""

import json
import secrets
from collections.abc import Sequence

from memesift._core.records import Meme
from memesift.store.catalog import LIST, Catalog
from memesift.store.memes import MemeTable

_IS_DONE = "label IS NOT NULL OR verdict = 'not a meme'"
# Of a group of copies. A tie is open to other raters than its own.
_IS_OPEN_TO_RATER = f"""NOT coalesce(max({_IS_DONE}), 0)
    AND NOT EXISTS (SELECT 1 FROM votes WHERE votes.content = memes.content AND rater = :rater)"""


class Labelling:
    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def sample(self, max_count: int, rater: str) -> list[Meme]:
        """Return one meme of each content that is open to this rater, starting at a random hash."""
        start = secrets.token_hex(16)
        with self._catalog.reading():
            keys = self._open("content >= :start", rater=rater, start=start, count=max_count)
            keys += self._open("content < :start", rater=rater, start=start, count=max_count - len(keys))
            return list(self._memes.by_keys(keys).values())

    def still_open(self, memes: Sequence[Meme], rater: str) -> list[Meme]:
        """Return a meme for each of their contents that is open to this rater, in their order."""
        contents = [meme.content_key for meme in memes]
        with self._catalog.reading():
            among = f"content IN {LIST.replace('?', ':contents')}"
            keys = self._open(among, rater=rater, contents=json.dumps(contents), count=len(contents))
            found = {meme.content_key: meme for meme in self._memes.by_keys(keys).values()}
        return [found[content] for content in contents if content in found]

    def _open(self, condition: str, **parameters: object) -> list[int]:
        query = f"SELECT min(key) FROM memes WHERE {condition} GROUP BY content HAVING {_IS_OPEN_TO_RATER} LIMIT :count"
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(query, parameters)]

    def progress(self) -> tuple[int, int]:
        """Count the contents that need no label any more, and all contents."""
        labelled = "SELECT content FROM memes WHERE label IS NOT NULL"
        others = "SELECT content FROM memes WHERE content IN (SELECT content FROM votes WHERE vote = 'not a meme')"
        with self._catalog.reading() as db:
            done = db.execute(f"SELECT count(*) FROM ({labelled} UNION {others} AND verdict = 'not a meme')").fetchone()
            total = db.execute("SELECT count(*) FROM (SELECT DISTINCT content FROM memes)").fetchone()
        return done[0], total[0]
