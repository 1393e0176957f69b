"""Features that are copies of labels, and so give the answer away."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from mvml_jax.data.dataset import Dataset, layout_of
from mvml_jax.data.raw import RawView
from mvml_jax.data.schema import ViewLayout, plain
from mvml_jax.data.views import blocks, by_blocks, dense, thinned
from mvml_jax.errors import InputError, listed

_FEWEST_ROWS = 5
_CHANCE = 1e-4
_SAMPLE_ROWS = 64
_MOST_ROWS = 1000
_VOCABULARY, _KEYWORD_SHARE = 500, 0.02


def refuse_copies(data: Dataset, remedy: str | None = None) -> None:
    """Raise InputError if a feature copies a label, unless the data allows it. The default remedy names the flags."""
    if data.allow_copies or not (found := copies(data)) or _are_keywords(data, found):
        return
    if remedy is None:
        named = all(view.columns for view in layout_of(data).views)
        drop = f"Give --ignore={','.join(list(found)[:10])}" if named else "Remove it from the features"
        remedy = f"{drop} or, if it will truly be known when predicting, give --allow_copies"
    pairs = listed(f"{column} equals {label}" for column, label in found.items())
    raise InputError(f"A feature of {data.name} is a copy of a label, which gives the answer away: {pairs}. {remedy}.")


def copies(data: Dataset) -> dict[str, str]:
    """For each column that copies a label or its truth, that label's name.

    A copy has two values, in any coding, that tell true from false in every row where both are known. Agreement
    that chance would give among so many features and labels does not count, and repeated rows count for little.
    """
    targets = [(data.labels, data.counted)]
    if data.truth is not None:
        targets.append((data.truth, np.ones_like(data.known) if data.truth_known is None else data.truth_known))
    comparisons = 2 * sum(view.shape[1] for view in data.views) * len(data.label_names)
    found: dict[str, str] = {}
    for view, described, present in zip(data.views, layout_of(data).views, data.present.T, strict=True):
        rows = _compared_rows(np.flatnonzero(present), data.labels)
        if len(rows) < 2 * _FEWEST_ROWS or not comparisons:
            continue
        sides = [((true & known)[rows], (~true & known)[rows]) for true, known in targets]
        for matrix, columns in _suspects(view, described, data.label_names):
            for feature, label, own_rows in _agreements(matrix, rows, sides):
                name = columns[feature] if columns else f"column {feature + 1} of {described.name}"
                if name not in found and _beyond_chance(data, own_rows, comparisons):
                    found[name] = data.label_names[label]
    return found


def _compared_rows(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """All of the rows or, of many, a sample with some positives of every label."""
    if len(sample := thinned(rows)) == len(rows):
        return rows
    return np.unique(np.concatenate([sample, *(thinned(rows[own[rows]], _SAMPLE_ROWS) for own in labels.T)]))


def _suspects(view: Any, described: ViewLayout, labels: Sequence[str]) -> Iterator[tuple[Any, list[str]]]:
    """Matrices to compare with the labels, with each feature's column: the view, and labels that its cells list."""
    if isinstance(view, RawView):
        if view.kind == "text" and _listed_labels(view.values[:: max(1, len(view.values) // 200)], labels).nnz:
            yield _listed_labels(view.values, labels), [view.column] * len(labels)
        return
    columns = [column.name for column in described.columns for _ in column.features]
    yield view, columns
    for column in described.columns:
        if column.categories and (marks := _listed_labels(column.categories, labels)).nnz:
            start = columns.index(column.name)
            codes = view[:, start : start + len(column.categories)]
            chosen = sp.vstack([sp.csr_array(codes[block] == 1) for block in blocks(*codes.shape)], "csr")
            yield chosen @ marks, [column.name] * len(labels)


def _listed_labels(cells: Sequence[Any] | np.ndarray, labels: Sequence[str]) -> sp.csr_array:
    """Which labels each cell lists, as "Action|Drama" does. A label's prefix, as in genre_Drama, may be left out."""
    places = {
        plain(form): at for at, name in enumerate(labels) for form in (re.split("[_.=]", name, maxsplit=1)[-1], name)
    }
    found = [
        {places.get(plain(tag)) for tag in re.split(r"[][,;|'\"]", (cell or "")[:2000])} - {None} for cell in cells
    ]
    indices, starts = np.array([at for own in found for at in own], int), np.cumsum([0, *map(len, found)])
    return sp.csr_array((np.ones(len(indices), np.float32), indices, starts), (len(found), len(labels)))


def _are_keywords(data: Dataset, found: dict[str, str]) -> bool:
    """Among hundreds of words, one may well go with just one of very many tags, and it barely moves a score."""
    views = [view for view in data.views if not isinstance(view, RawView)]
    filled = sum(
        view.nnz if sp.issparse(view) else by_blocks(view, lambda x: (x != 0).sum(axis=1)).sum() for view in views
    )
    width = sum(view.shape[1] for view in views)
    few_labels = len(set(found.values())) <= _KEYWORD_SHARE * len(data.label_names)
    return few_labels and width >= _VOCABULARY and bool(filled < 0.1 * width * len(data))


def _agreements(view: Any, rows: np.ndarray, sides: list[tuple[np.ndarray, np.ndarray]]) -> Iterator[Any]:
    """Each feature and label that agree, with the true rows and the false rows in which they do."""
    if sparse := sp.issparse(view):
        view = sp.csr_array(view[rows])
        used, places = np.unique(view.indices, return_inverse=True)
        view = sp.csr_array((view.data, places, view.indptr), shape=(len(rows), len(used))).tocsc()
        possible = np.flatnonzero(np.diff(view.indptr) >= _FEWEST_ROWS)
    else:
        used = np.arange(view.shape[1])
        sample = np.sort(view[rows[:: max(1, len(rows) // _SAMPLE_ROWS)]], axis=0)
        possible = np.flatnonzero((np.diff(sample, axis=0) > 0).sum(axis=0) <= 1)
    for block in blocks(len(possible), sides[0][0].shape[1] if sparse else len(rows)):
        features = possible[block]
        high, empty = _marked(view[:, features] if sparse else view[np.ix_(rows, features)])
        for true, false in sides:
            for feature, label in _matches(high, empty, true, false):
                filled = empty[:, [feature]].toarray().ravel() == 0
                yield used[features[feature]], label, (rows[true[:, label] & filled], rows[false[:, label] & filled])


def _marked(values: Any) -> tuple[Any, Any]:
    """Sparse marks of one value of each column, or none if it has over two, and of its empty cells."""
    values = sp.csc_array(values)
    values.eliminate_zeros()
    counts = np.diff(values.indptr)
    column = np.repeat(np.arange(values.shape[1]), counts)
    empty = np.isnan(values.data)
    low, high = np.full(values.shape[1], np.nan), np.full(values.shape[1], np.nan)
    starts = values.indptr[:-1][counts > 0]
    if len(starts):
        low[counts > 0], high[counts > 0] = np.fmin.reduceat(values.data, starts), np.fmax.reduceat(values.data, starts)
    has_zero = counts < values.shape[0]
    between = np.bincount(column, (values.data > low[column]) & (values.data < high[column]), values.shape[1])
    two_valued = np.where(has_zero, low == high, between == 0)
    # With one value, as in a column of 1s and blanks, the blank is the other.
    empty &= (has_zero | (low < high))[column]
    marks = two_valued[column] & (values.data == high[column])
    matrices = [sp.csc_array((x * 1.0, values.indices, values.indptr), values.shape, copy=True) for x in (marks, empty)]
    for matrix in matrices:
        matrix.eliminate_zeros()
    return matrices[0], matrices[1]


def _matches(high: Any, empty: Any, true: np.ndarray, false: np.ndarray) -> Iterator[tuple[int, int]]:
    sides = [side.astype(np.float32) for side in (true, false)]
    marked = [high.T @ side for side in sides]
    filled = [side.sum(axis=0) - empty.T @ side for side in sides]
    same = (marked[0] == filled[0]) & (marked[1] == 0)
    opposite = (marked[1] == filled[1]) & (marked[0] == 0)
    yield from zip(*np.nonzero((same | opposite) & (np.minimum(*filled) >= _FEWEST_ROWS)), strict=True)


def _beyond_chance(data: Dataset, sides: tuple[np.ndarray, np.ndarray], comparisons: int) -> bool:
    true, false = (_independent(data, rows) for rows in sides)
    return min(true, false) >= _FEWEST_ROWS and math.comb(true + false, true) > comparisons / _CHANCE


def _independent(data: Dataset, rows: np.ndarray) -> int:
    """How much evidence these rows are. Repeats add little, though not nothing: coded columns repeat by nature."""
    rows = rows[:: max(1, len(rows) // _MOST_ROWS)]
    seen: list[list[object]] = [[] for _ in rows]
    for view, present in zip(data.views, data.present[rows].T, strict=True):
        if isinstance(view, RawView):
            keys: Iterator[object] = map(str, view.values[rows])
        else:
            keys = (hash(dense(view, rows[[at]]).tobytes()) for at in range(len(rows)))
        for own, key, has_view in zip(seen, keys, present, strict=True):
            own.append(key if has_view else None)
    return max(len(set(map(tuple, seen))), len(rows) // 4)
