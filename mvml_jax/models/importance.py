"""What matters to any method: how far each label's score moves when a view, a column or a word is taken away."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.dataset import Dataset, layout_of
from mvml_jax.data.raw import NGRAMS, RawView
from mvml_jax.data.schema import Column, ViewLayout
from mvml_jax.data.views import DEVICE_VALUES, blocks
from mvml_jax.encoders import Encoding

Scorer: TypeAlias = Callable[[Sequence[Any], np.ndarray, np.ndarray], np.ndarray]
"""`Method.scores` with its state given: the scores for encoded views, their `present` and some rows."""

MOST_ROWS = 4000
_FEWEST_EDITS = 8
_MOST_UNSCREENED = 256
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_LETTERS = rf"[^\s!-/:-@\[-`{{-~\u2000-\u206f\u3000-\u303f{_UNSPACED}]+"
_WORD = re.compile(rf"{_LETTERS}(?:['\u2019]{_LETTERS})*|\S")


@dataclasses.dataclass(frozen=True, eq=False)
class _Parts:
    """Things of one kind that can be taken out of some views.

    Attributes:
        kind: "view", "column" or "word".
        names: One for each part.
        views: The views that change.
        values: Rows x parts. It stores an entry wherever a row has the part: its value, or 1.
        without: The raw view for pairs of a row and a part, each row without its part. None drops the view.
    """

    kind: str
    names: Sequence[str]
    views: Sequence[int]
    values: sp.csc_array
    without: Callable[[np.ndarray, np.ndarray], Any] | None = None


def measure(
    data: Dataset, encoding: Encoding, score: Scorer, rows: np.ndarray, top: int = 10, edits: int = 40_000
) -> dict[str, np.ndarray]:
    """For each label, the `top` views, columns and words, measured on these rows of data that is not yet encoded.

    About `edits` edited rows are scored in all, or a tenth of that if a pretrained model must encode them.
    Returns the columns `label`, `kind`, `name`, `importance` and `effect`. An importance is the root mean square
    change of the score: by the mean change, common words that barely matter would outrank rare ones that decide.
    """
    rows = np.random.default_rng(0).permutation(rows)[:MOST_ROWS]
    raw, present = [view[rows] for view in data.views], data.present[rows]
    encoded = [_encoded(encoding, at, view) for at, view in enumerate(raw)]
    scores = score(encoded, present, np.arange(len(rows)))
    groups = [(parts, _screened(parts.values, scores, 2 * top)) for parts in _parts(data, raw, present)]
    pretrained = any(isinstance(view, RawView) and view.kind == "text" and view.encoder != NGRAMS for view in raw)
    share = (edits // 10 if pretrained else edits) // max(1, sum(len(chosen) for _, chosen in groups))

    def changes(parts: _Parts, own: np.ndarray, part: np.ndarray) -> np.ndarray:
        views, has = [view[own] for view in encoded], present[own]
        edited = parts.without and parts.without(own, part)
        for at in parts.views:
            has[:, at] &= edited is not None
            views[at] = views[at] if edited is None else _encoded(encoding, at, edited)
        return scores[own] - score(views, has, np.arange(len(own)))

    width = sum(view.shape[1] if isinstance(view, np.ndarray) else view.nnz // len(rows) for view in encoded)
    found = []
    for parts, chosen in groups:
        starts, counts = parts.values.indptr[chosen], np.diff(parts.values.indptr)[chosen]
        taken = np.minimum(counts, max(share, _FEWEST_EDITS))
        for block in blocks(len(chosen), taken.max(initial=0) * (width + scores.shape[1]), DEVICE_VALUES):
            entries = [
                np.arange(start, start + count) for start, count in zip(starts[block], taken[block], strict=True)
            ]
            moved = changes(parts, parts.values.indices[np.concatenate(entries)], chosen[block].repeat(taken[block]))
            pieces = np.split(moved, taken[block].cumsum()[:-1])
            for part, count, own, change in zip(chosen[block], counts[block], entries, pieces, strict=True):
                size = np.sqrt(np.square(change).mean(axis=0) * count / len(rows))
                found.append((parts.kind, parts.names[part], size, _effect(parts.values.data[own], change)))
    return _table(found, data.label_names, top)


def _encoded(encoding: Encoding, at: int, view: Any) -> Any:
    return functools.reduce(lambda view, step: step.apply(view), encoding.steps.get(at, ()), view)


def _parts(data: Dataset, raw: Sequence[Any], present: np.ndarray) -> Iterator[_Parts]:
    layouts = layout_of(data).views
    for at, (view, layout) in enumerate(zip(raw, layouts, strict=True)):
        if len(raw) > 1 or layout.kind in ("image", "values"):
            yield _Parts("view", [layout.name], [at], sp.csc_array(present[:, [at]].astype(np.float32)))
        if layout.kind == "text":
            same = [other for other, own in enumerate(layouts) if own.kind and own.columns == layout.columns]
            if at == same[0]:
                yield _words(view, same, sum(own.kind == "text" for own in layouts) > len(same))
        elif not layout.kind:
            yield (_sparse_columns if sp.issparse(view) else _columns)(view, at, layout, present[:, at])


def _words(view: RawView, views: Sequence[int], prefixed: bool) -> _Parts:
    """Each word is cut out of the text, which is then encoded again."""
    numbers: dict[str, int] = {}
    pairs = [
        (row, numbers.setdefault(word, len(numbers)))
        for row, text in enumerate(view.values)
        for word in dict.fromkeys(map(str.casefold, _WORD.findall(text or "")))
    ]
    words, places = list(numbers), np.array(pairs, int).reshape(-1, 2).T
    values = sp.csc_array((np.ones(len(pairs), np.float32), tuple(places)), (view.shape[0], len(words)))

    def cut(row: int, part: int) -> str:
        return _WORD.sub(lambda word: "" if word[0].casefold() == words[part] else word[0], view.values[row])

    def without(rows: np.ndarray, parts: np.ndarray) -> RawView:
        return dataclasses.replace(view, values=np.fromiter(map(cut, rows, parts), object))

    return _Parts("word", [f"{view.column}: {word}" for word in words] if prefixed else words, views, values, without)


def _sparse_columns(view: sp.csr_array, at: int, layout: ViewLayout, present: np.ndarray) -> _Parts:
    """Each feature that a row has becomes 0."""
    entries = view.tocoo()
    has = present[entries.row] & (abs(entries.data) > 0)
    used, places = np.unique(entries.col[has], return_inverse=True)
    values = sp.csc_array((np.ones(len(places), np.float32), (entries.row[has], places)), (view.shape[0], len(used)))

    def without(rows: np.ndarray, parts: np.ndarray) -> sp.csr_array:
        edited = view[rows]
        edited.data[edited.indices == used[parts].repeat(np.diff(edited.indptr))] = 0
        edited.eliminate_zeros()
        return edited

    features = layout.features
    names = [features[column] if features else f"{layout.name}[{column}]" for column in used]
    return _Parts("column", names, [at], values, without)


def _columns(view: np.ndarray, at: int, layout: ViewLayout, present: np.ndarray) -> _Parts:
    """Each cell becomes empty, with all the features that came from it. Each category is a part of its own."""
    columns = layout.columns or Column(layout.name, size=layout.width).features
    names, shown, spans, start = [], [], [], 0
    for column in (Column(own) if isinstance(own, str) else own for own in columns):
        span = start, (start := start + len(column.features))
        own_names = column.features if column.categories else [column.name]
        cells = view[:, span[0] : span[0] + len(own_names)]
        shown.append(np.where(cells > 0, 1, np.nan) if column.categories else cells * 0 + 1 if column.size else cells)
        names += own_names
        spans += [span] * len(own_names)
    cells, (first, last) = np.hstack(shown), np.array(spans).T
    has = np.nonzero(~np.isnan(cells) & present[:, None])

    def without(rows: np.ndarray, parts: np.ndarray) -> np.ndarray:
        features = np.arange(view.shape[1])
        return np.where((features >= first[parts, None]) & (features < last[parts, None]), np.nan, view[rows])

    return _Parts("column", names, [at], sp.csc_array((cells[has], has), cells.shape), without)


def _screened(values: sp.csc_array, scores: Float[np.ndarray, "rows labels"], each: int) -> np.ndarray:
    """The parts to measure: all that occur or, of very many, those most correlated with each label's scores."""
    occurring = np.flatnonzero(np.diff(values.indptr))
    if len(occurring) <= _MOST_UNSCREENED or len(scores) < _FEWEST_EDITS:
        return occurring
    values = values[:, occurring].astype(float)
    spread = np.sqrt(np.maximum(values.power(2).mean(axis=0) - values.mean(axis=0) ** 2, 1e-30))
    strength = abs(values.T @ (scores - scores.mean(axis=0, dtype=float))) / spread[:, None]
    return occurring[np.unique(np.argsort(-strength, axis=0)[:each])]


def _effect(values: np.ndarray, change: Float[np.ndarray, "edits labels"]) -> np.ndarray:
    """In words, which way a part moves each score: by being there or, if its values differ, by a higher one."""
    graded = np.ptp(values) > 0
    pull = change * (np.sign(values - np.mean(np.quantile(values, [0.05, 0.5, 0.95])))[:, None] if graded else 1)
    agreement = pull.sum(axis=0) / np.maximum(abs(pull).sum(axis=0), 1e-30)
    words = ["higher lowers", "mixed", "higher raises"] if graded else ["lowers", "mixed", "raises"]
    return np.array(words, object)[np.digitize(agreement, [-0.5, 0.5])]


def _table(found: Sequence[tuple[str, str, np.ndarray, np.ndarray]], labels: Sequence[str], top: int) -> dict[str, Any]:
    kinds, names = (np.array([part[field] for part in found], object) for field in (0, 1))
    sizes, effects = (np.array([part[field] for part in found]).reshape(len(found), len(labels)) for field in (2, 3))
    best = [
        (part, label)
        for label, order in enumerate(np.argsort(-sizes, axis=0, kind="stable").T)
        for kind in ("view", "column", "word")
        for part in order[(kinds[order] == kind) & (sizes[order, label] > 1e-6)][:top]
    ]
    part, label = np.array(best, int).reshape(-1, 2).T
    return {
        "label": np.array(labels, object)[label],
        "kind": kinds[part],
        "name": names[part],
        "importance": sizes[part, label].astype(np.float32),
        "effect": effects[part, label].astype(object),
    }
