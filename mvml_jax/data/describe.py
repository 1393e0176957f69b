"""What a Dataset holds, and what in it looks wrong."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from tabulate import tabulate

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.views import Matrix, dense
from mvml_jax.errors import listed

_MOST_ROWS_SHOWN = 20
_FEW_POSITIVES = 5
_BLOCK_VALUES = 2**22
_PLACEHOLDERS = (-9999, -999, -99, 9999, 99999)


def describe(data: Dataset) -> str:
    """The counts of rows, views and labels, the pattern of missing views, and the findings, as text."""
    facts = [f"{len(data):,} rows", _count(len(data.views), "view"), _count(len(data.label_names), "label")]
    if data.groups is not None:
        facts.append(_count(len(np.unique(data.groups)), "group"))
    if data.trusted is not None:
        facts.append(_count(data.trusted.sum(), "trusted row"))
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
    signature = np.zeros(len(data))
    for at, (view, present) in enumerate(zip(data.views, data.present.T, strict=True)):
        names = data.feature_names[at] if data.feature_names else None
        found += _view_findings(data, at, names)
        signature += np.where(present, _signature(view, at), at)
    usable = data.present.any(axis=1)
    groups = np.arange(len(data)) if data.groups is None else data.groups
    distinct = np.unique(np.stack([signature, groups])[:, usable], axis=1)[0]
    if repeats := len(distinct) - len(np.unique(distinct)):
        found.append(
            f"{_count(repeats, 'row')} with the same features as another. If they are copies of one sample, "
            "test scores will flatter: give them one id, or name their group with --groups."
        )
    return found


def _views(data: Dataset) -> str:
    rows = [
        [name, view.shape[1], "dense" if isinstance(view, np.ndarray) else "sparse", has.sum(), f"{1 - has.mean():.1%}"]
        for name, view, has in zip(data.view_names, data.views, data.present.T, strict=True)
    ]
    return _table(rows, ["view", "features", "stored", "rows", "missing"])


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
    if data.truth is not None and data.labels.any():
        summary += f" By the truth, {1 - data.truth[data.labels].mean():.1%} of the given positives are false."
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
    view, name, rows = data.views[at], data.view_names[at], np.flatnonzero(data.present[:, at])
    if not len(rows):
        yield f"No row has the view {name}. Leave it out."
        return
    low, high = _extremes(view, rows)

    def named(columns: Iterable[int]) -> str:
        return listed([names[column] if names else f"column {column + 1}" for column in columns])

    if len(constant := np.flatnonzero(~(low < high))):
        yield f"Constant or empty features of {name}, which do no harm: {named(constant)}."
    suspicious = np.flatnonzero((low < high) & (np.isin(low, _PLACEHOLDERS[:3]) | np.isin(high, _PLACEHOLDERS[3:])))
    if placeholders := [int(column) for column in suspicious if _has_placeholder(dense(view[:, [column]], rows))]:
        yield f"Features of {name} with a lone value such as -999; blank it if it means empty: {named(placeholders)}."
    # A copy of a label has two values and, in those rows, the label's own sum against any weights.
    two_valued = np.flatnonzero((low == 0) & (high == 1))
    if len(two_valued) and data.label_names:
        weights = np.random.default_rng(0).integers(1, 2**30, len(rows)).astype(float)
        common = data.labels[rows][:, data.labels[rows].sum(axis=0) >= _FEW_POSITIVES]
        sums = sum(weights[block] @ (view[rows[block]][:, two_valued] == 1) for block in _blocks(view, len(rows)))
        if len(copies := two_valued[np.isin(sums, weights @ common)]):
            yield f"Features of {name} that equal a label, which gives the answer away; see --ignore: {named(copies)}."


def _blocks(view: Matrix, rows: int) -> Iterator[slice]:
    step = max(1, _BLOCK_VALUES // view.shape[1]) if isinstance(view, np.ndarray) else rows
    return (slice(start, start + step) for start in range(0, rows, step))


def _extremes(view: Matrix, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value in `rows`, or NaN if it has none."""
    block = view if len(rows) == view.shape[0] else view[rows]
    if isinstance(block, np.ndarray):
        return np.fmin.reduce(block), np.fmax.reduce(block)
    return block.nanmin(axis=0).toarray().ravel(), block.nanmax(axis=0).toarray().ravel()


def _has_placeholder(values: np.ndarray) -> bool:
    marked = np.isin(values, _PLACEHOLDERS)
    return bool(np.fmax.reduce(abs(values[~marked]), initial=0) < abs(values[marked]).max() / 2)


def _signature(view: Matrix, seed: int) -> np.ndarray:
    """A number for each row that only rows with the same values share."""
    weights = np.random.default_rng(seed).random(view.shape[1])
    if not isinstance(view, np.ndarray):
        return type(view)((np.nan_to_num(view.data, nan=np.pi), view.indices, view.indptr), view.shape) @ weights
    blocks = _blocks(view, len(view))
    return np.concatenate([(np.nan_to_num(view[block], nan=np.pi) * weights).sum(axis=1) for block in blocks])


def _table(rows: list[list[object]], headers: list[str]) -> str:
    shown = [[f"{cell:,}" if isinstance(cell, int | np.integer) else cell for cell in row] for row in rows]
    if len(shown) > _MOST_ROWS_SHOWN:
        shown[_MOST_ROWS_SHOWN - 5 : -5] = [[f"({len(shown) - _MOST_ROWS_SHOWN:,} more)"]]
    return tabulate(shown, headers, disable_numparse=True, colalign=["left"] + ["right"] * (len(headers) - 1))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
