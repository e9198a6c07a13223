"""Write a table of figures with a caption as Markdown or LaTeX. Users' text stays text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, it would begin a length
    "*": "{*}",
    **{special: f"\\{special}" for special in "&%$#_{}"},
}


@dataclass(frozen=True)
class PaperTable:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str

    def markdown(self) -> str:
        """Return the table as Markdown, with its caption below it."""
        lines = [_markdown_row(self.headings), "|" + "---|" * len(self.headings)]
        lines += [_markdown_row(cells) for cells in self.rows]
        lines += ["", _escape_markdown(self.caption)]
        return "\n".join(lines) + "\n"

    def latex(self) -> str:
        """Return the table as a LaTeX `table`, which needs the package `booktabs`."""
        headings = _latex_row(self.headings)
        rows = [_latex_row(cells) for cells in self.rows]
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escape_latex(self.caption)}}}",
            rf"\begin{{tabular}}{{l{'c' * (len(self.headings) - 1)}}}",
            r"\toprule",
            headings,
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def _markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_escape_markdown(cell) for cell in cells) + " |"


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(_escape_latex(cell) for cell in cells) + r" \\"


def _escape_markdown(text: str) -> str:
    """Put the text on one line, and escape what Markdown would take for markup."""
    return re.sub(r"[\\`*_|<>\[\]&$]", r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    """Put the text on one line, and escape what LaTeX would take for markup."""
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
