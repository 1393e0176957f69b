"""What a Dataset holds, and what in it looks wrong."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from tabulate import tabulate

from mvml_jax.data import leaks, repeats
from mvml_jax.data.dataset import Dataset, exact_view, layout_of
from mvml_jax.data.disk import DiskView
from mvml_jax.data.raw import RawView
from mvml_jax.data.schema import UNIT_NAMES, Column
from mvml_jax.data.views import Matrix, blocks, dense
from mvml_jax.errors import listed

_MOST_ROWS_SHOWN = 20
_FEW_POSITIVES = 5
_PLACEHOLDERS = (-9999, -999, -99, 9999, 99999)


def describe(data: Dataset) -> str:
    """The counts of rows, views and labels, the pattern of missing views, and the findings, as text."""
    facts = [f"{len(data):,} rows", _count(len(data.views), "view"), _count(len(data.label_names), "label")]
    if data.groups is not None:
        facts.append(_count(len(np.unique(data.groups)), "group"))
    if data.trusted is not None:
        facts.append(_count(data.trusted.sum(), "trusted row"))
    if data.weights is not None:
        facts.append(f"weights from {data.weights.min():g} to {data.weights.max():g}")
    if data.parts is not None:
        parts = zip(*np.unique(data.parts, return_counts=True), strict=True)
        facts.append(f"its own parts ({listed(f'{name} {count:,}' for name, count in parts)})")
    sections = [f"{data.name}: {', '.join(facts)}.", _views(data), *_patterns(data), *_labels(data)]
    found = findings(data)
    verdict = "\n".join(["What looks wrong:", *(f"- {one}" for one in found)]) if found else "Nothing looks wrong."
    return "\n\n".join([*sections, verdict])


def findings(data: Dataset) -> list[str]:
    """Whatever would make results poor or flattering, each with its remedy."""
    found = list(_label_findings(data))
    if empty := (~data.present.any(axis=1)).sum():
        found.append(f"{_count(empty, 'row')} with no view: they are left out of training.")
    for at, view in enumerate(data.views):
        if not data.present[:, at].any():
            found.append(f"No row has the view {data.view_names[at]}. Leave it out.")
        elif not isinstance(view, RawView):
            found += _view_findings(data, at, data.feature_names[at] if data.feature_names else None)
    if copied := leaks.copies(data):
        found.append(f"Features that equal a label, which gives the answer away; see --ignore: {listed(copied)}.")
    sets = repeats.repeat_sets(data.views, data.present)
    groups = np.arange(len(data)) if data.groups is None else data.groups
    if repeated := np.unique(np.stack([sets, groups]), axis=1).shape[1] - len(np.unique(sets)):
        found.append(
            f"{_count(repeated, 'row')} with the same features as another, or nearly. "
            "By default, such rows stay on one side of every split."
        )
    return found


def _views(data: Dataset) -> str:
    rows = []
    for view, described, has in zip(data.views, layout_of(data).views, data.present.T, strict=True):
        if isinstance(view, RawView):
            encoder = view.encoder if isinstance(view.encoder, str) else "your encoder"
            shape = ["", "raw", f"{view.kind}, for {encoder}"]
        else:
            stored = "on disk" if isinstance(view, DiskView) else "dense" if isinstance(view, np.ndarray) else "sparse"
            shape = [view.shape[1], stored, _kinds(described.columns)]
        rows.append([described.name, *shape[:2], has.sum(), f"{1 - has.mean():.1%}", shape[2]])
    return _table(rows, ["view", "features", "stored", "rows", "missing", "columns"])


def _kinds(columns: Sequence[Column]) -> str:
    kinds = collections.Counter(
        "categories" if own.categories else "vectors" if own.size else UNIT_NAMES.get(own.unit or "", "numbers")
        for own in columns
    )
    return ", ".join(f"{kind}: {count:,}" for kind, count in kinds.items())


def _patterns(data: Dataset) -> Iterator[str]:
    if data.present.all():
        return
    patterns, counts = np.unique(data.present, axis=0, return_counts=True)
    names = np.array(data.view_names)
    rows = [
        [", ".join(names[patterns[at]]) or "(none)", counts[at], f"{counts[at] / len(data):.1%}"]
        for at in np.argsort(-counts, kind="stable")
    ]
    yield _table(rows, ["views that a row has", "rows", "share"])


def _labels(data: Dataset) -> Iterator[str]:
    if not data.label_names:
        return
    positives, known = data.labels.sum(axis=0), data.known.sum(axis=0)
    rows = [
        [data.label_names[at], positives[at], known[at] - positives[at], len(data) - known[at]]
        for at in np.argsort(-positives, kind="stable")
    ]
    yield _table(rows, ["label", "candidate" if data.candidates else "true", "false", "unknown"])
    summary = (
        f"A row has {positives.sum() / len(data):.2f} labels on average; "
        f"{(~data.labels.any(axis=1)).sum():,} rows have none. {1 - data.known.mean():.1%} of the labels are unknown."
    )
    checked = data.labels if data.truth_known is None else data.labels & data.truth_known
    if data.truth is not None and checked.any():
        summary += f" By the truth, {1 - data.truth[checked].mean():.1%} of the given positives are false."
    if data.truth_known is not None:
        summary += f" {1 - data.truth_known.mean():.1%} of the truth is unknown, and is not scored."
    yield summary


def _label_findings(data: Dataset) -> Iterator[str]:
    if not data.label_names:
        yield "There are no labels. To train, name them with --labels."
        return
    if not data.known.any():
        yield "Every label is unknown, so this data can be predicted but not trained on."
        return
    names = np.array(data.label_names)
    positives, negatives = data.labels.sum(axis=0), (data.known & ~data.labels).sum(axis=0)
    checks = [
        (positives == 0, "Labels that are never true cannot be learned"),
        ((positives > 0) & (positives < _FEW_POSITIVES), f"Labels that are true in under {_FEW_POSITIVES} rows"),
        ((positives > 0) & (negatives == 0) & negatives.any(), "Labels that are never false; a blank is unknown"),
    ]
    for mask, text in checks:
        if mask.any():
            yield f"{text}: {listed(names[mask].tolist())}."
    seen: dict[bytes, str] = {}
    twins = []
    for at in np.flatnonzero(positives >= _FEW_POSITIVES):
        if (first := seen.setdefault(np.packbits(data.labels[:, at]).tobytes(), names[at])) != names[at]:
            twins.append(f"{first} and {names[at]}")
    if twins:
        yield f"Labels that are true in exactly the same rows: {listed(twins)}."


def _view_findings(data: Dataset, at: int, names: Sequence[str] | None) -> Iterator[str]:
    view, name, rows = exact_view(data, at), data.view_names[at], np.flatnonzero(data.present[:, at])
    low, high = _extremes(view, rows)

    def named(columns: Iterable[int]) -> str:
        return listed([names[column] if names else f"column {column + 1}" for column in columns])

    if len(constant := np.flatnonzero(~(low < high))):
        yield f"Constant or empty features of {name}, which do no harm: {named(constant)}."
    suspicious = np.flatnonzero((low < high) & (np.isin(low, _PLACEHOLDERS[:3]) | np.isin(high, _PLACEHOLDERS[3:])))
    if placeholders := [int(column) for column in suspicious if _has_placeholder(dense(view[:, [column]], rows))]:
        yield f"Features of {name} with a lone value such as -999; blank it if it means empty: {named(placeholders)}."


def _extremes(view: Matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value in `rows`, or NaN if it has none."""
    if not sp.issparse(view):
        parts = (view[rows[block]] for block in blocks(len(rows), view.shape[1]))
        lows, highs = zip(*((np.fmin.reduce(part), np.fmax.reduce(part)) for part in parts), strict=True)
        return np.fmin.reduce(lows), np.fmax.reduce(highs)
    block: Any = view[rows]
    return block.nanmin(axis=0).toarray().ravel(), block.nanmax(axis=0).toarray().ravel()


def _has_placeholder(values: np.ndarray) -> bool:
    marked = np.isin(values, _PLACEHOLDERS)
    return bool(np.fmax.reduce(abs(values[~marked]), initial=0) < abs(values[marked]).max() / 2)


def _table(rows: list[list[object]], headers: list[str]) -> str:
    shown = [[f"{cell:,}" if isinstance(cell, int | np.integer) else cell for cell in row] for row in rows]
    if len(shown) > _MOST_ROWS_SHOWN:
        shown[_MOST_ROWS_SHOWN - 5 : -5] = [[f"({len(shown) - _MOST_ROWS_SHOWN:,} more)"]]
    sides = ["left" if at == 0 or header == "columns" else "right" for at, header in enumerate(headers)]
    return tabulate(shown, headers, disable_numparse=True, colalign=sides)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
