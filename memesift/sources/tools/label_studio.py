"""Read Label Studio's JSON, JSON-MIN and CSV."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from memesift._core.records import Problem
from memesift.sources import columns
from memesift.sources.labelling_tool import LabellingTool
from memesift.sources.reader import Reader
from memesift.sources.readers.document import Document
from memesift.sources.readers.table import Table
from memesift.sources.rows import Fields, Record

_FLAT_FIELDS = re.compile(r"annotation_id|lead_time|file_upload|annotations\.0\.result\..*")
_BOOKKEEPING = re.compile(
    r"file_upload|annotations\.(id|result|completed_by|was_cancelled|ground_truth|\w+_at|lead_time|prediction|\w+_count|"
    r"unique_id|\w+_id|last_\w+|bulk_created|task|project|updated_by|parent_\w+|reviews|history)(\..*)?"
)
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-(?=.)")


class LabelStudio(LabellingTool):
    """Each annotation is one rater's. Predictions, drafts and cancelled annotations don't count."""

    answers = "annotations"

    def __init__(self, table: Table, inner: Reader | None = None) -> None:
        super().__init__(table, inner)
        self._typed_questions: set[str] = set()

    @classmethod
    def wrote_file(cls, table: Table) -> bool:
        return isinstance(table, Document) and _is_task(table.content)

    @classmethod
    def wrote_record(cls, record: Record) -> bool:
        return _is_task(record.fields) or any(map(_FLAT_FIELDS.fullmatch, record.fields))

    @staticmethod
    def original_name(name: str) -> str:
        """Return a file's name without the eight hex digits that an upload has put before it."""
        return _UPLOAD_PREFIX.sub("", name)

    def records(self, *, with_images: bool = True) -> Iterator[Record | Problem]:
        """Yield the tasks. A document that is a single task is one record, whatever lists it holds."""
        if isinstance(self.table, Document) and _is_task(self.table.content):
            return iter([Record(1, self.table.content)])
        return super().records(with_images=with_images)

    def tidy(self, record: Record) -> Record:
        """Return a task with each annotation's answers under the names of their questions."""
        fields = {name: _choices(value) for name, value in record.fields.items()}
        if isinstance(fields.get("annotations"), list):
            transcribed: set[str] = set()
            fields["annotations"] = [self._by_question(annotation, transcribed) for annotation in fields["annotations"]]
        return record._replace(fields=fields)

    def _by_question(self, annotation: Any, transcribed: set[str]) -> Any:
        """Put each answer under its question, since the tool lists them in the order of the clicks.

        Of typed answers, only the first rater's are put there, so that two transcripts don't become one text.
        """
        if not (isinstance(annotation, dict) and isinstance(annotation.get("result"), list)):
            return annotation
        if annotation.get("was_cancelled") is True:
            return annotation | {"result": []}
        answers: dict[str, list[Any]] = {}
        results = []
        typed = set()
        for result in annotation["result"]:
            if not (isinstance(result, dict) and isinstance(result.get("value"), dict)):
                continue
            value = {key: part for key, part in result["value"].items() if key != "rle"}  # a mask's many numbers
            results.append(result | {"value": value})
            question = str(result.get("from_name") or "choice")
            if result.get("type") == "textarea":
                typed.add(question)
            answer = value.get(str(result.get("type")), value.get("choices", value.get("text")))
            if answer is not None and question not in transcribed:
                answers.setdefault(question, []).extend(answer if isinstance(answer, list) else [answer])
        transcribed |= typed
        self._typed_questions |= typed
        return answers | annotation | {"result": results}

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role. A chosen question means its answers, and no field of `result`."""
        unmixed = [name for name in self.columns if not self.is_bookkeeping(columns.family(name))]
        meant = {role: columns.find(name, unmixed) or name for role, name in chosen.items()}
        return super().roles(meant)

    def is_typed(self, question: str) -> bool:
        return question in self._typed_questions

    def is_bookkeeping(self, column: str) -> bool:
        return bool(_BOOKKEEPING.fullmatch(column))


def _is_task(fields: Fields) -> bool:
    """Tell whether an object is a task of the full JSON export: it has annotations, and results or `data`."""
    annotations = fields.get("annotations")
    if not isinstance(annotations, list):
        return False
    has_result = any(isinstance(annotation, dict) and "result" in annotation for annotation in annotations)
    return has_result or isinstance(fields.get("data"), dict)


def _choices(value: Any) -> Any:
    """Unwrap `{"choices": [...]}`, which is how JSON-MIN writes several choices. Any other value stays."""
    return value["choices"] if isinstance(value, dict) and value.keys() == {"choices"} else value


READER = LabelStudio
