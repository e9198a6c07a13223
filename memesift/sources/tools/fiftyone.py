"""Read FiftyOne's `FiftyOneImageClassificationDataset`: a `labels.json`, with the images in `data`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

from memesift._core.errors import ItemError
from memesift._core.records import Problem
from memesift.sources.reader import Reader
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table
from memesift.sources.rows import Record


class FiftyOne(Reader):
    """`labels` maps each image, by its name without the extension, to none, one or a list of classifications.

    A classification is a class, or an object with one as its `label`. Where the file lists `classes`, a class is
    given as its place in that list.
    """

    file_names = ("labels.json",)
    knows_images = True

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        if not (isinstance(table, Document) and "classes" in table.content):
            return False
        return isinstance(table.content.get("labels"), dict) and isinstance(table.content["classes"], list | None)

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield a record for each entry of `labels`, with the image's name and its classes' names."""
        content = cast(Document, self.table).content
        for number, (name, labelled) in enumerate(content["labels"].items(), 1):
            try:
                if isinstance(labelled, list):
                    fields = {"label": [_class_name(classification, content["classes"]) for classification in labelled]}
                else:
                    attributes = labelled if isinstance(labelled, dict) else {}
                    fields = attributes | {"label": _class_name(labelled, content["classes"])}
            except ItemError as error:
                yield self.table.problem(number, error, name)
            else:
                yield Record(number, fields | {"image": name})

    def image_folder(self) -> Path | None:
        return self.table.path.with_name("data")


def _class_name(classification: Any, classes: list[Any] | None) -> Any:
    """Return a classification's class by name, or raise `ItemError` if the file's `classes` don't have it."""
    label = classification.get("label") if isinstance(classification, dict) else classification
    if label is None or classes is None:
        return label
    names = {str(place): name for place, name in enumerate(classes)} if str(label).isdecimal() else {}
    if str(label) not in names and label not in classes:
        raise ItemError(f"its class {str(label)[:40]!r} is not among the file's {len(classes)} `classes`")
    return names.get(str(label), label)


READER = FiftyOne
