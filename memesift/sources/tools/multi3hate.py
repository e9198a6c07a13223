"""Read the captions of the Multi3Hate dataset."""

from memesift.sources.reader import Reader
from memesift.sources.rows import Record

_TEXT = "Translation"


class Multi3Hate(Reader):
    """`<sep>` stands between a meme's top and bottom line."""

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return _TEXT in record.fields

    def tidy(self, record: Record) -> Record:
        """Return the record with a line break in place of each `<sep>` in its text."""
        text = record.fields.get(_TEXT)
        if not isinstance(text, str):
            return record
        lines = text.replace(" <sep> ", "\n").replace("<sep>", "\n")
        return record._replace(fields=record.fields | {_TEXT: lines})


READER = Multi3Hate
