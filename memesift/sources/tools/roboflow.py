"""Read Roboflow's classification exports."""

import re
from collections.abc import Mapping

from memesift.sources.label_column import LabelColumn, LabelSearch
from memesift.sources.reader import Reader
from memesift.sources.readers.table import Table

_RENAMED = re.compile(r"(.+)_([a-z]{3,4})\.rf\.[0-9a-z]{32}\.\w+")


class Roboflow(Reader):
    """After the file's name, each column is a class."""

    file_names = ("_classes.csv",)

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        return table.path.name in cls.file_names

    @staticmethod
    def original_name(name: str) -> str:
        """Return a name as it was before Roboflow renamed it: `cat_png.rf.HASH.jpg` was `cat.png`."""
        renamed = _RENAMED.fullmatch(name)
        return f"{renamed[1]}.{renamed[2]}" if renamed else name

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return only the image's, the label's and the chosen roles, since a class may be called `text`."""
        roles = super().roles(chosen)
        return {role: name for role, name in roles.items() if role in ("image", "label", *chosen)}

    def label_column(self, search: LabelSearch) -> LabelColumn | None:
        """Return the label column, for which all the yes-or-no columns count as one-hot classes."""
        return search.with_marks(search.by_names(all_are_classes=True))


READER = Roboflow
