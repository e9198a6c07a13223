"""Read the results of `memesift score`, to which a person may have added verdicts."""

from memesift.sources.label_column import LabelColumn, LabelSearch
from memesift.sources.reader import Reader
from memesift.sources.rows import Record


class OwnResults(Reader):
    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return "decided_by" in record.fields

    def label_column(self, search: LabelSearch) -> LabelColumn | None:
        """Return only a column that is named as the label. The others hold a model's words and old labels."""
        return search.named()


READER = OwnResults
