"""A table, and its LaTeX, Markdown and CSV forms. Text in a cell stays text in each."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tabulate

from mvml_jax import outputs

_LATEX = str.maketrans(
    {mark: rf"\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
)


@dataclasses.dataclass(frozen=True)
class Number:
    """A figure, or None if there is none, with its standard deviation and whether it is the best of its kind."""

    value: float | None
    std: float | None = None
    best: bool = False
    style: str = ".3f"

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        return f"{self.value:{self.style}}" + ("" if self.std is None else f" ± {self.std:{self.style}}")


def with_best(numbers: Sequence[Number], lowest: bool = False) -> list[Number]:
    """The numbers with the best one marked, and any that print the same. One alone is not marked."""
    shown = [None if number.value is None else round(number.value, 3) for number in numbers]
    defined = [value for value in shown if value is not None]
    best = (min if lowest else max)(defined) if len(defined) > 1 else np.nan
    return [dataclasses.replace(number, best=value == best) for number, value in zip(numbers, shown, strict=True)]


@dataclasses.dataclass(frozen=True)
class ReportTable:
    """Named columns, each all text or all Numbers. A folded table starts closed on the page."""

    title: str
    columns: Sequence[tuple[str, Sequence[str] | Sequence[Number]]]
    note: str = ""
    folded: bool = False

    @property
    def header(self) -> list[str]:
        return [name for name, _ in self.columns]

    @property
    def rows(self) -> list[tuple[str | Number, ...]]:
        return list(zip(*(cells for _, cells in self.columns), strict=True))

    def latex(self) -> str:
        """A table for the booktabs package."""
        header, *rows = (" & ".join(line) + r" \\" for line in self._lines(_latex, r"\textbf{{{}}}"))
        return "\n".join(
            [
                r"\begin{table}",
                r"\centering",
                rf"\caption{{{_latex(f'{self.title}. {self.note}')}}}",
                rf"\begin{{tabular}}{{l{'r' * (len(self.columns) - 1)}}}",
                *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
                r"\end{tabular}",
                "\\end{table}\n",
            ]
        )

    def markdown(self) -> str:
        header, *rows = self._lines(_markdown, "**{}**")
        grid = tabulate.tabulate(rows, header, "pipe", disable_numparse=True)
        return f"**{_markdown(self.title)}**\n\n{grid}\n\n{_markdown(self.note)}".rstrip() + "\n"

    def save(self, stem: Path) -> None:
        """Write STEM.tex, STEM.md and STEM.csv. In the CSV file, standard deviations have their own columns."""
        stem.with_suffix(".tex").write_text(self.latex(), encoding="utf-8")
        stem.with_suffix(".md").write_text(self.markdown(), encoding="utf-8")
        columns = []
        for name, cells in self.columns:
            numbers, name = [cell for cell in cells if isinstance(cell, Number)], name.rstrip(" ↑↓")
            values = np.array([number.value for number in numbers], float) if numbers else np.array(cells, object)
            columns.append((name, values))
            if any(number.std is not None for number in numbers):
                columns.append((f"{name} std", np.array([number.std for number in numbers], float)))
        outputs.write_table(stem.with_suffix(".csv"), columns)

    def _lines(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        return [
            [(bold if isinstance(cell, Number) and cell.best else "{}").format(escape(str(cell))) for cell in line]
            for line in [tuple(self.header), *self.rows]
        ]


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
