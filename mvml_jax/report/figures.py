"""The report's figures, each drawn once as PNG and PDF."""

import contextlib
import dataclasses
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.figure
import numpy as np
from matplotlib.ticker import MaxNLocator

_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 160,
}
_PANELS_IN_A_ROW = 3


@dataclasses.dataclass
class Figure:
    """A drawn figure. `images` holds its bytes under "png" and "pdf"."""

    title: str
    note: str
    inches: float
    images: dict[str, bytes] = dataclasses.field(default_factory=dict)

    def save(self, stem: Path) -> None:
        for suffix, image in self.images.items():
            stem.with_suffix(f".{suffix}").write_bytes(image)


@dataclasses.dataclass(frozen=True)
class Line:
    """Points, with the half-height of an error bar for each. An `x` of text spaces the points evenly."""

    x: Sequence[Any]
    y: Sequence[float | None]
    spread: Sequence[float | None] | None = None


@dataclasses.dataclass(frozen=True)
class Panel:
    """One plot of named lines. With `shares`, both axes run from 0 to 1."""

    x_label: str
    y_label: str
    lines: Mapping[str, Line]
    title: str = ""
    shares: bool = False
    diagonal: bool = False


@contextlib.contextmanager
def _drawing(title: str, note: str, width: float, height: float) -> Iterator[tuple[Figure, Any]]:
    figure = Figure(title, note, width)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        canvas = matplotlib.figure.Figure((width, height), layout="constrained")
        yield figure, canvas
        for suffix, metadata in [("png", {}), ("pdf", {"CreationDate": None})]:
            canvas.savefig(buffer := io.BytesIO(), format=suffix, metadata=metadata)
            figure.images[suffix] = buffer.getvalue()


def lines(title: str, panels: Sequence[Panel], note: str = "") -> Figure:
    """Plots side by side with one legend. A name has the same colour in all of them."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    looks = dict(zip(names, itertools.cycle(itertools.product(["-", "--", ":"], [f"C{at}" for at in range(10)]))))
    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows, legend = -(-len(panels) // columns), 0.7 + 0.065 * max(map(len, names))
    height = max(2.7 * rows, 0.2 * len(names) + 0.3)
    with _drawing(title, note, 3.3 * columns + legend + 0.4, height) as (figure, canvas):
        handles = {}
        for at, panel in enumerate(panels, start=1):
            axes = canvas.add_subplot(rows, columns, at, xlabel=panel.x_label, ylabel=panel.y_label, title=panel.title)
            axes.grid(alpha=0.25)
            if panel.shares:
                axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
            if panel.diagonal:
                axes.plot([0, 1], [0, 1], color="0.6", lw=0.8)
            for name, line in panel.lines.items():
                (dashes, colour), spread = looks[name], None if line.spread is None else np.array(line.spread, float)
                marker = "o" if len(line.x) < 12 else ""
                handles[name] = axes.errorbar(
                    line.x, np.array(line.y, float), spread, fmt=marker + dashes, color=colour, ms=3.5, capsize=2
                )[0]
                if line.x and all(isinstance(x, int) for x in line.x):
                    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        canvas.legend(list(handles.values()), list(handles), loc="outside right upper", frameon=False)
    return figure


def heat_maps(
    title: str,
    panels: Mapping[str, Any],
    rows: Sequence[str],
    columns: Sequence[str],
    *,
    note: str = "",
    axis_labels: Sequence[str] = ("", ""),
    signed: bool = False,
) -> Figure:
    """Matrices on one colour scale: from -1 to 1 if signed, and otherwise their own range, with each value written."""
    matrices = {name: np.array(matrix, float) for name, matrix in panels.items()}
    cell = 0.22 if signed else 0.6
    margin = 0.6 + 0.06 * max(map(len, [*rows, *columns]))
    size = (len(panels) * (cell * len(columns) + 0.3) + margin + 1, cell * len(rows) * (1 if signed else 0.6) + margin)
    scale = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1} if signed else {"cmap": "viridis"}
    with _drawing(title, note, *size) as (figure, canvas):
        every = canvas.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (name, matrix) in zip(every, matrices.items(), strict=True):
            image = axes.imshow(matrix, aspect="auto", **scale)
            axes.set(title=name, ylabel=axis_labels[0], xlabel=axis_labels[1])
            axes.set_xticks(range(len(columns)), columns, rotation=90 * signed)
            axes.set_yticks(range(len(rows)), rows)
            for row, column in () if signed else np.argwhere(np.isfinite(matrix)):
                colour = "black" if image.norm(matrix[row, column]) > 0.55 else "white"
                axes.text(column, row, f"{matrix[row, column]:.3f}", ha="center", va="center", color=colour)
        canvas.colorbar(image, ax=every)
    return figure


def critical_difference(title: str, ranks: Mapping[str, float], difference: float, note: str) -> Figure:
    """Demšar's diagram: methods along their mean rank, with a bar under each group that the test cannot tell apart."""
    names = sorted(ranks, key=ranks.__getitem__)
    groups = indistinct([ranks[name] for name in names], difference)
    count, half = len(names), (len(names) + 1) // 2
    depth, margin = 0.5 * len(groups) + half + 1, 0.065 * (max(map(len, names)) + 8)
    with _drawing(title, note, 4.5 + 2 * margin, 0.2 * depth + 0.8) as (figure, canvas):
        right, ticks = max(count, 1 + difference), range(1, count + 1, 1 + count // 13)
        axes = canvas.add_subplot(xlim=(1, right), ylim=(-depth, 3.4), xticks=ticks, yticks=[])
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set(visible=True, bounds=(1, count), position=("data", 0))
        axes.xaxis.tick_top()
        for at, name in enumerate(names):
            left = at < half
            end, level = 1 if left else count, -0.5 * len(groups) - 1.2 - (at if left else count - 1 - at)
            axes.plot([ranks[name], ranks[name], end], [0, level, level], color="0.35", lw=0.8, clip_on=False)
            text = f" {name} ({ranks[name]:.2f}) "
            axes.text(end, level, text, ha="right" if left else "left", va="center")
        for at, group in enumerate(groups, start=1):
            axes.plot(group, [-0.5 * at] * 2, color="C0", lw=3, solid_capstyle="round", clip_on=False)
        axes.plot([1, 1 + difference], [1.8, 1.8], "|-", color="black", lw=1, clip_on=False)
        axes.text(1 + difference / 2, 2.1, f"critical difference {difference:.2f}", ha="center", va="bottom")
    return figure


def indistinct(ranks: Sequence[float], difference: float) -> list[tuple[float, float]]:
    """The ends of each longest run of two or more sorted ranks that differ by less than `difference`."""
    firsts: dict[int, int] = {}
    for first, rank in enumerate(ranks):
        firsts.setdefault(int(np.searchsorted(ranks, rank + difference)) - 1, first)
    return [(ranks[first], ranks[last]) for last, first in firsts.items() if last > first]
