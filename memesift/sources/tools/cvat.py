"""Read CVAT's format "CVAT for images", in XML."""

from collections.abc import Mapping
from pathlib import Path

from memesift.sources.labelling_tool import LabellingTool
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table


class Cvat(LabellingTool):
    """An image's tags are its labels, and their attributes are columns."""

    file_names = ("annotations.xml",)
    answers = "tag"

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        return isinstance(table, Document) and table.xml_root == "annotations" and "image" in table.content

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role. CVAT's `id` is no meme's id, since each task numbers its images from 0."""
        roles = super().roles(chosen)
        if "id" not in chosen and roles.get("id") == "id":
            del roles["id"]
        return roles

    def image_folder(self) -> Path | None:
        """Return `images`, in which each subset has a folder. Two subsets may have an image of one name."""
        return self.table.path.with_name("images")


READER = Cvat
