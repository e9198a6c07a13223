"""Find the contents that still need a label. A known image with a new text is a new content."""

import json
import secrets
from collections.abc import Sequence

from memesift._core.records import Meme
from memesift.store.catalog import LIST, Catalog
from memesift.store.memes import MemeTable

_IS_DONE = "label IS NOT NULL OR verdict = 'not a meme'"
# This is a condition on a group of copies. A tie is open only to the raters who have not voted on it.
_IS_OPEN_TO_RATER = f"""NOT coalesce(max({_IS_DONE}), 0)
    AND NOT EXISTS (SELECT 1 FROM votes WHERE votes.content = memes.content AND rater = :rater)"""


class Labelling:
    """A content is open to a rater until it has a label, is found to be no meme, or has that rater's vote."""

    def __init__(self, catalog: Catalog, memes: MemeTable) -> None:
        self._catalog = catalog
        self._memes = memes

    def sample(self, max_count: int, rater: str) -> list[Meme]:
        """Return one meme of each content that is open to this rater, starting at a random hash."""
        start = secrets.token_hex(16)
        with self._catalog.reading():
            keys = self._open_keys("content >= :start", rater=rater, start=start, count=max_count)
            keys += self._open_keys("content < :start", rater=rater, start=start, count=max_count - len(keys))
            return list(self._memes.by_keys(keys).values())

    def still_open(self, memes: Sequence[Meme], rater: str) -> list[Meme]:
        """Return a stored meme for each of these memes whose content is open to this rater, in the same order."""
        contents = [meme.content_key for meme in memes]
        with self._catalog.reading():
            among = f"content IN {LIST.replace('?', ':contents')}"
            keys = self._open_keys(among, rater=rater, contents=json.dumps(contents), count=len(contents))
            by_content = {meme.content_key: meme for meme in self._memes.by_keys(keys).values()}
        return [by_content[content] for content in contents if content in by_content]

    def _open_keys(self, condition: str, **parameters: object) -> list[int]:
        """Return the first meme's key for each open content that meets a SQL condition.

        `parameters` are the condition's own, with the `rater` and the largest `count` to return.
        """
        query = f"SELECT min(key) FROM memes WHERE {condition} GROUP BY content HAVING {_IS_OPEN_TO_RATER} LIMIT :count"
        with self._catalog.reading() as db:
            return [key for (key,) in db.execute(query, parameters)]

    def progress(self) -> tuple[int, int]:
        """Count the contents that need no label any more, and all contents."""
        labelled = "SELECT content FROM memes WHERE label IS NOT NULL"
        voted_out = "SELECT content FROM votes WHERE vote = 'not a meme'"
        not_memes = f"SELECT content FROM memes WHERE content IN ({voted_out}) AND verdict = 'not a meme'"
        with self._catalog.reading():
            done = self._catalog.number(f"SELECT count(*) FROM ({labelled} UNION {not_memes})")
            total = self._catalog.number("SELECT count(*) FROM (SELECT DISTINCT content FROM memes)")
        return done, total
