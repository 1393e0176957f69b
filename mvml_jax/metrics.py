"""Multi-label metrics. Each works under `jit` and `vmap`.

Every metric takes `scores` and `labels` of shape (rows, labels), and `where`, a mask of the known labels.
Entries outside `where` have no effect. A tied label takes the worst rank of its group, as in scikit-learn.
A metric is NaN if a known entry's score is NaN, or if it is defined for no row or label.

The four row-wise ranking metrics take `empty_rows`, the rule for rows with no true label: "skip" leaves them
out, and "count" scores them as the multi-view papers' code does (average precision 0, one-error 1, ranking
loss 0, coverage -1/labels).
"""

import functools
from typing import Any, Literal, NamedTuple, TypeAlias

import chex
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mvml_jax.errors import unknown_name

EmptyRows: TypeAlias = Literal["skip", "count"]
Scalar: TypeAlias = Float[Array, ""]

DEFAULT_METRIC = "average_precision"
_SKIP_EMPTY_ROWS = ("average_precision", "ranking_loss", "coverage", "one_error")
WITHIN_ROWS = (*_SKIP_EMPTY_ROWS, "adapted_auc")
OF_RANKS = (*WITHIN_ROWS, "macro_auc", "mean_average_precision")
AT_THRESHOLDS = ("micro_f1", "macro_f1")
NAMES = (*OF_RANKS, *AT_THRESHOLDS, "hamming_loss", "calibration_error")
LOWER_IS_BETTER = frozenset({"ranking_loss", "coverage", "one_error", "hamming_loss", "calibration_error"})

_row_wise = functools.partial(jax.jit, static_argnames="empty_rows")


class _Entries(NamedTuple):
    scores: Array
    true: Array
    false: Array


class _Ranking(NamedTuple):
    """Entries in falling order of score, with the counts of true and false entries at or above each."""

    true: Array
    false: Array
    true_above: Array
    false_above: Array
    ends_tie: Array
    invalid: Array


def _entries(scores: ArrayLike, labels: ArrayLike, where: ArrayLike | None) -> _Entries:
    scores, labels = jnp.asarray(scores, jnp.float32), jnp.asarray(labels)
    chex.assert_rank(scores, 2)
    chex.assert_equal_shape([scores, labels])
    known = ~jnp.isnan(labels) & (True if where is None else jnp.asarray(where, bool))
    return _Entries(jnp.where(known, scores, -jnp.inf), known & (labels > 0), known & ~(labels > 0))


def _rank(scores: Array, true: Array, false: Array) -> _Ranking:
    # Integers in the order of the floats sort faster, as their comparison needs no rule for NaN or -0.
    bits = jax.lax.bitcast_convert_type(jnp.where(scores == 0, 0, scores), jnp.int32)
    keys = jnp.where(true | false, ~jnp.where(bits < 0, bits ^ 0x7FFFFFFF, bits), 0x7FFFFFFF)
    keys, kinds = jax.lax.sort((keys, true + 2 * false.astype(jnp.int32)), num_keys=1, is_stable=False)
    ends_tie = jnp.pad(keys[:, 1:] != keys[:, :-1], ((0, 0), (0, 1)), constant_values=True)

    def above(flags: Array) -> Array:
        counts = jnp.where(ends_tie, jnp.cumsum(flags, axis=1, dtype=jnp.float32), jnp.inf)
        return jax.lax.cummin(counts, axis=1, reverse=True)

    return _Ranking(kinds == 1, kinds == 2, above(kinds == 1), above(kinds == 2), ends_tie, jnp.isnan(scores).any())


def _mean(values: Array, counted: Array, invalid: Array) -> Scalar:
    return jnp.where(invalid, jnp.nan, jnp.where(counted, values, 0).sum() / counted.sum())


def _counted_rows(true: Array, false: Array, empty_rows: EmptyRows) -> Array:
    if empty_rows not in ("skip", "count"):
        raise unknown_name("rule for empty rows", empty_rows, ["skip", "count"])
    return (true if empty_rows == "skip" else true | false).any(axis=1)


def _precisions(ranking: _Ranking) -> Array:
    precision = ranking.true_above / jnp.maximum(ranking.true_above + ranking.false_above, 1)
    return (precision * ranking.true).sum(axis=1) / jnp.maximum(ranking.true_above[:, -1], 1)


def _pairs(ranking: _Ranking) -> Array:
    return jnp.maximum(ranking.true_above[:, -1] * ranking.false_above[:, -1], 1)


@_row_wise
def average_precision(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, empty_rows: EmptyRows = "skip"
) -> Scalar:
    """For each true label, the share of true labels among those scored at or above it; a mean over rows."""
    ranking = _rank(*_entries(scores, labels, where))
    return _mean(_precisions(ranking), _counted_rows(ranking.true, ranking.false, empty_rows), ranking.invalid)


@_row_wise
def ranking_loss(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, empty_rows: EmptyRows = "skip"
) -> Scalar:
    """The share of a row's (true, false) pairs in the wrong order or tied; a mean over rows."""
    ranking = _rank(*_entries(scores, labels, where))
    wrong = (ranking.false_above * ranking.true).sum(axis=1) / _pairs(ranking)
    return _mean(wrong, _counted_rows(ranking.true, ranking.false, empty_rows), ranking.invalid)


@_row_wise
def coverage(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, empty_rows: EmptyRows = "skip"
) -> Scalar:
    """(The rank of a row's lowest true label - 1) / its known labels; a mean over rows."""
    scores, true, false = _entries(scores, labels, where)
    lowest = jnp.where(true, scores, jnp.inf).min(axis=1, keepdims=True)
    depth = ((scores >= lowest) & (true | false)).sum(axis=1) * true.any(axis=1)
    share = (depth - 1) / jnp.maximum((true | false).sum(axis=1), 1)
    return _mean(share, _counted_rows(true, false, empty_rows), jnp.isnan(scores).any())


@_row_wise
def one_error(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, empty_rows: EmptyRows = "skip"
) -> Scalar:
    """The share of rows with a false label at the top, alone or tied."""
    scores, true, false = _entries(scores, labels, where)
    wrong = (false & (scores == scores.max(axis=1, keepdims=True))).any(axis=1)
    return _mean(wrong, _counted_rows(true, false, empty_rows), jnp.isnan(scores).any())


@jax.jit
def adapted_auc(scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Scalar:
    """The area under the pooled ROC curve of all rows' top-k picks, divided by 1 - FPR at k = 1."""
    ranking = _rank(*_entries(scores, labels, where))

    def rate(above: Array) -> Array:
        picked = jax.lax.cummax(jnp.where(ranking.ends_tie, above, 0), axis=1).sum(axis=0)
        return picked / picked[-1]

    # The unknown entries end each row as one tie, so they add nothing and delay no pick.
    true_rate, false_rate = rate(ranking.true_above), rate(ranking.false_above)
    return jnp.where(ranking.invalid, jnp.nan, jnp.trapezoid(true_rate, false_rate) / (1 - false_rate[0]))


@jax.jit
def macro_auc(scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Scalar:
    """The mean ROC AUC of the labels that have a true and a false entry. A tie counts one half."""
    ranking = _rank(*(x.T for x in _entries(scores, labels, where)))
    # A tied pair is counted by both sums, a wrong pair by the first and a right pair by the second.
    balance = (ranking.true_above * ranking.false - ranking.false_above * ranking.true).sum(axis=1)
    defined = ranking.true.any(axis=1) & ranking.false.any(axis=1)
    return _mean((1 + balance / _pairs(ranking)) / 2, defined, ranking.invalid)


@jax.jit
def mean_average_precision(scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Scalar:
    """The mean, over labels that have a true entry, of the average precision of their ranking of rows."""
    ranking = _rank(*(x.T for x in _entries(scores, labels, where)))
    return _mean(_precisions(ranking), ranking.true.any(axis=1), ranking.invalid)


def _hits_and_errors(entries: _Entries, threshold: ArrayLike) -> tuple[Array, Array]:
    chosen = entries.scores > threshold
    errors = (chosen & entries.false) | (~chosen & entries.true)
    return (chosen & entries.true).sum(axis=0, dtype=jnp.float32), errors.sum(axis=0, dtype=jnp.float32)


@jax.jit
def hamming_loss(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, threshold: ArrayLike = 0.5
) -> Scalar:
    """The share of wrong entries, predicting the labels scored above `threshold` (one, or one a label)."""
    entries = _entries(scores, labels, where)
    share = _hits_and_errors(entries, threshold)[1].sum() / (entries.true | entries.false).sum(dtype=jnp.float32)
    return jnp.where(jnp.isnan(entries.scores).any(), jnp.nan, share)


@jax.jit
def micro_f1(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, threshold: ArrayLike = 0.5
) -> Scalar:
    """F1 of all entries pooled, predicting the labels scored above `threshold`."""
    entries = _entries(scores, labels, where)
    hits, errors = (x.sum() for x in _hits_and_errors(entries, threshold))
    return jnp.where(jnp.isnan(entries.scores).any(), jnp.nan, 2 * hits / (2 * hits + errors))


@jax.jit
def macro_f1(
    scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None, threshold: ArrayLike = 0.5
) -> Scalar:
    """The mean F1 of the labels that are true or predicted somewhere."""
    entries = _entries(scores, labels, where)
    hits, errors = _hits_and_errors(entries, threshold)
    return _mean(2 * hits / jnp.maximum(2 * hits + errors, 1), hits + errors > 0, jnp.isnan(entries.scores).any())


@jax.jit
def calibration_error(scores: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Scalar:
    """The gap between mean probability and share of true entries in ten equal bins, weighted by their size."""
    scores, true, false = _entries(scores, labels, where)
    bins, gaps = jnp.clip(jnp.floor(scores * 10), 0, 9), jnp.where(true | false, scores - true, 0)
    by_bin = jax.lax.map(lambda at: jnp.where(bins == at, gaps, 0).sum(), jnp.arange(10.0))
    return jnp.where(jnp.isnan(scores).any(), jnp.nan, jnp.abs(by_bin).sum() / (true | false).sum(dtype=jnp.float32))


BY_NAME: dict[str, Any] = {name: globals()[name] for name in NAMES}


@_row_wise
def all_metrics(
    scores: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    threshold: ArrayLike = 0.5,
    empty_rows: EmptyRows = "skip",
) -> dict[str, Scalar]:
    """Every metric by name, sharing their sorts.

    `threshold` serves the two F1 scores. The Hamming loss keeps 0.5, its optimum for calibrated scores.
    """
    options: dict[str, Any] = {name: {"empty_rows": empty_rows} for name in _SKIP_EMPTY_ROWS}
    options |= {name: {"threshold": threshold} for name in AT_THRESHOLDS}
    return {name: measure(scores, labels, where=where, **options.get(name, {})) for name, measure in BY_NAME.items()}
