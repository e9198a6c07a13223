"""The results of `memesift score`, to which a person may have added verdicts."""

from memesift.sources.label_column import LabelColumn, LabelSearch
from memesift.sources.reader import Reader
from memesift.sources.rows import Record


class OwnResults(Reader):
    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return "decided_by" in record.fields

    def label_column(self, search: LabelSearch) -> LabelColumn | None:
        """Guess none by its values, since the other columns hold a model's words and the rows' old labels."""
        return search.named()


READER = OwnResults
