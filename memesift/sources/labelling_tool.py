"""Read what the exports of labelling tools have in common."""

from collections.abc import Mapping
from typing import ClassVar

from memesift._core.errors import InputError
from memesift.sources import columns
from memesift.sources.label_column import WEAK_NAMES, LabelColumn, LabelSearch
from memesift.sources.reader import Reader


class LabellingTool(Reader):
    """This reader's rows are numbered tasks. The raters' answer outdates a label that came with the task."""

    is_labelling_tool = True
    answers: ClassVar[str]  # the list in a task that holds the raters' answers

    def roles(self, chosen: Mapping[str, str]) -> dict[str, str]:
        """Return the column of each role. A meme's own id goes before the task's number in `id`."""
        has_own_ids = any(columns.plain(name.rpartition(".")[2]) in ("meme id", "image id") for name in self.columns)
        if has_own_ids and "id" not in chosen:
            return columns.assign_roles(columns.without(self.columns, ["id"]), chosen)
        return super().roles(chosen)

    def is_typed(self, question: str) -> bool:
        """Tell whether raters type their answer to this question, so that it is no verdict."""
        return False

    def label_column(self, search: LabelSearch) -> LabelColumn | None:
        """Return the column of the raters' verdicts, or else that of the labels imported with the tasks."""
        imported = search.by_names()
        if imported and (imported.is_one_hot or imported.judged_by):
            return search.with_marks(imported)
        candidates = []
        for column in search.guesses():
            is_imported = imported and column.name == imported.name
            if not (is_imported or self.is_bookkeeping(column.name) or self.is_typed(_question(column))):
                candidates.append(column)
        answers = [column for column in candidates if column.name.startswith(f"{self.answers}.")]
        if answers:
            verdicts = _verdict_among(answers, imported, search)
        else:
            verdicts = self._verdict_in_flat_row(candidates, imported, search)
        return search.with_marks(verdicts or search.by_values(candidates))

    def _verdict_in_flat_row(
        self, candidates: list[LabelColumn], imported: LabelColumn | None, search: LabelSearch
    ) -> LabelColumn | None:
        """Choose between the imported label column and the other columns of a flat export, such as a CSV file.

        Such an export does not say which column is the raters', so only a telling name outdates the imported one. Where
        both hold labels and no name tells, this raises `InputError`.
        """
        rival = search.by_values(candidates, weak_names_count=False) if imported else None
        if imported and rival and columns.plain(rival.name) not in WEAK_NAMES:
            raise InputError(
                f"{self.table.path}: both `{imported.name}` and `{rival.name}` hold labels. "
                f"Choose, as in {columns.argument_for('label', rival.name)}."
            )
        return rival or imported


def _verdict_among(answers: list[LabelColumn], imported: LabelColumn | None, search: LabelSearch) -> LabelColumn | None:
    """Return the raters' answer that is a verdict, by its question or its values, or else the imported column."""
    named = [column for column in answers if columns.plain(_question(column)) in columns.VERDICTS]
    verdicts = named[0] if len(named) == 1 else search.by_values(answers)
    if verdicts:
        return verdicts
    if len(answers) == 1 and (not imported or columns.plain(_question(answers[0])) in (*WEAK_NAMES, "label")):
        return answers[0]
    return imported


def _question(column: LabelColumn) -> str:
    """Return the question that a column answers, which is the last part of its name."""
    return column.name.rpartition(".")[2]
