"""What the linear expert reads: words as sparse rows, and measurements scaled or as ramps."""

import dataclasses
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jaxtyping import Array

from mvml_jax.data.batch import Batch, SparseRows
from mvml_jax.data.views import dense, stays_sparse, thinned
from mvml_jax.models.arrays import joined, unit_length
from mvml_jax.models.auto.experts.kernel.kernels import rescale, rescaled, usual_scaling
from mvml_jax.models.auto.experts.ramps import fit_ramps, ramped
from mvml_jax.models.auto.task import Task, bundle_name, by_bundle
from mvml_jax.models.columns import counts_and_measurements

Part: TypeAlias = dict[str, Any]
"""How one matrix is made from a bundle or a view."""

_WORDS_WIDTH, _WORDS_DENSITY = 256, 0.15
_BESIDE_WORDS = 0.5
_WIDEST_BENT, _MOST_BENT_SIZE, _KNOT_ROWS = 160, 2**26, 8192


def fit_features(task: Task) -> tuple[dict[str, dict[str, Part]], dict[tuple[str, str], Any]]:
    """The parts by kind and views, and the task's rows as a matrix for each. Rows have about unit length."""
    words = {at: part for at in range(len(task.views)) if (part := _words(task, at)) is not None}
    parts: dict[str, dict[str, Part]] = {"dense": {}, "sparse": {}}
    features: dict[tuple[str, str], Any] = {}
    for views in task.bundles:
        columns = np.arange(task.columns(views).shape[1], dtype=np.int32)
        if views[0] in words:
            columns = np.setdiff1d(columns, words[views[0]].get("columns", columns))
        if len(columns):
            name = bundle_name(views)
            parts["dense"][name], features["dense", name] = _measurements(task, views, columns, bool(words))
    for at, part in words.items():
        parts["sparse"][str(at)], features["sparse", str(at)] = part, _word_rows(task, at, part)
    return parts, features


def new_features(parts: Any, batch: Batch) -> Iterator[tuple[Part, Any]]:
    """Each part, with its matrix for new rows."""
    for views, part in by_bundle(parts["dense"]):
        values = joined(batch, views)
        features = ramped(part["ramps"], values, jnp) if "ramps" in part else rescale(part["scaling"], values)
        yield part, features * batch.present[:, views].any(axis=1)[:, None] * part["factor"]
    for views, part in by_bundle(parts["sparse"]):
        yield part, _unit_rows(joined(batch, views)[:, part["columns"]] if "columns" in part else batch.views[views[0]])


def _measurements(
    task: Task, views: tuple[int, ...], columns: np.ndarray, beside_words: bool
) -> tuple[Part, np.ndarray]:
    table, every, having = task.columns(views), np.arange(len(task)), task.having(views)
    count, width = len(columns), table.shape[1]
    source: Any = table if count == width else table.take(every, columns)
    # Ramps are six times as many as their columns. So many rows need few columns, unless the words' were far more.
    if count <= _WIDEST_BENT and (len(task) * count**2 <= _MOST_BENT_SIZE or 6 * count <= width):
        ramps = fit_ramps(source[thinned(having, _KNOT_ROWS)])
        part, values = {"ramps": ramps | {"columns": columns[ramps["columns"]]}}, ramped(ramps, source[every], np)
    else:
        scaling = usual_scaling(source, having, task.given.labels)
        part = {"scaling": scaling if count == width else scaling | {"columns": columns}}
        values = rescaled(scaling, source, every)
    values *= np.isin(every, having)[:, None]
    factor = np.float32(np.sqrt(len(having) / max(np.einsum("ij,ij->", values, values), 1e-6)))
    # A few columns at unit length would be penalised far less than words, and drown them for rare labels.
    factor *= np.float32(_BESIDE_WORDS if beside_words and count < _WORDS_WIDTH / 2 else 1)
    values *= factor
    return part | {"factor": factor}, values


def _words(task: Task, view: int) -> Part | None:
    """The part of a view that is wide and mostly zeros, or has such "columns" beside measurements."""
    if stays_sparse(task.views[view]):
        return {}
    if (view,) not in task.bundles or task.views[view].shape[1] < _WORDS_WIDTH:
        return None
    rows = task.rows[task.having((view,))]
    sample = dense(task.views[view], rows[:: 1 + len(rows) // 256])
    kinds = counts_and_measurements(sample)
    cells = sample[:, kinds[0]] if kinds else sample
    if (cells < 0).any() or np.count_nonzero(cells) >= _WORDS_DENSITY * cells.size:
        return None
    return {"columns": kinds[0]} if kinds else {}


def _word_rows(task: Task, view: int, part: Part) -> Any:
    rows = sp.csr_array(task.views[view][task.rows][:, part.get("columns", slice(None))])
    rows.data = _compressed(np.where(np.repeat(task.present[:, view], np.diff(rows.indptr)), rows.data, 0), np)
    rows.eliminate_zeros()
    rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1) + 1e-20), np.diff(rows.indptr))
    # Products jump about along the axis that is not stored in order, so that should be the shorter one.
    return rows.tocsc() if rows.shape[1] > rows.shape[0] else rows


def _compressed(values: Any, xp: Any) -> Any:
    """Small weights as they are, and counts by their logarithm."""
    return xp.arcsinh(xp.nan_to_num(values))


def _unit_rows(view: Any) -> Any:
    if not isinstance(view, SparseRows):
        return unit_length(_compressed(view, jnp))
    values = _compressed(view.values, jnp)
    squares: Array = jax.ops.segment_sum(values * values, view.rows, view.shape[0], indices_are_sorted=True)
    return dataclasses.replace(view, values=values * jax.lax.rsqrt(squares + 1e-20)[view.rows])
