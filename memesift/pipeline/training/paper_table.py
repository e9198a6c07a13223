"""A table of figures with a caption, as Markdown or LaTeX. Users' text stays text in both."""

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
        lines = [f"| {' | '.join(map(_as_markdown, cells))} |" for cells in (self.headings, *self.rows)]
        lines.insert(1, "|" + "---|" * len(self.headings))
        return "\n".join([*lines, "", _as_markdown(self.caption), ""])

    def latex(self) -> str:
        headings, *rows = (" & ".join(map(_as_latex, cells)) + r" \\" for cells in (self.headings, *self.rows))
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_as_latex(self.caption)}}}",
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


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]&$]", r"\\\g<0>", " ".join(text.split()))


def _as_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))
