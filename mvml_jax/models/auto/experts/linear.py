"""Logistic regression on all views together. It keeps sparse words sparse, and bends with a table's columns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jaxtyping import Array
from scipy.special import expit, logit

from mvml_jax.data.batch import Batch, SparseRows
from mvml_jax.data.views import DEVICE_VALUES, blocks, dense, stays_sparse, thinned
from mvml_jax.models.arrays import joined, product, unit_length
from mvml_jax.models.auto.experts.kernel.kernels import rescale, rescaled, usual_scaling
from mvml_jax.models.auto.experts.logistic import Regressions
from mvml_jax.models.auto.experts.ramps import fit_ramps, ramped
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, bundle_name, by_bundle, from_logits
from mvml_jax.models.columns import counts_and_measurements

_PENALTIES = (1.0, 0.3, 0.1, 0.03)
_SEARCHED_LABELS, _SEARCHED_POSITIVES = (10, 48), 800
_MOST_DENSE_VALUES = 4 * DEVICE_VALUES
_WORDS_WIDTH, _WORDS_DENSITY = 256, 0.15
_BESIDE_WORDS = 0.5
_WIDEST_BENT, _MOST_BENT_SIZE, _KNOT_ROWS = 160, 2**26, 8192


@dataclasses.dataclass(frozen=True)
class Linear(Expert):
    """A model for each label and inner fold, with one penalty that held-out rows choose. New rows get their mean.

    In a view of words, or of anything as sparse, a word that comes with the label more or less often than chance has it
    is penalised less. Each label then leans on its own few words, and rare ones are not lost among the rest.

    Attributes:
        steps: The most steps of conjugate gradients.
    """

    steps: int = 20

    def price(self, task: Task) -> float:
        cells = len(task) * sum(task.columns(bundle).shape[1] for bundle in task.bundles)
        if any(map(stays_sparse, task.views)):
            return 0.0
        return np.inf if cells > _MOST_DENSE_VALUES else 5e-9 * task.targets.shape[1] * (500 * len(task) + cells)

    def probe(self, task: Task) -> np.ndarray:
        return Linear(steps=10).fit(task).scores

    def fit(self, task: Task) -> Opinion:
        state, features = _features(task)
        count, offsets = task.targets.shape[1], logit(task.given.rates())
        order = task.run.generator(3).permutation(count)
        # The first labels choose the penalty for all. The rarer they are, the more of them it takes.
        positives = task.given.labels.sum(axis=0)[order].cumsum()
        searched = np.clip(np.searchsorted(positives, _SEARCHED_POSITIVES) + 1, *_SEARCHED_LABELS)
        problem = Regressions(task, features, order[:searched])
        tried: list[Any] = []
        for penalty in _PENALTIES:
            fit = problem.solve(penalty, self.steps // 2, tried[-1][2] if tried else None)
            tried.append((problem.quality(fit), penalty, fit))
            if max(tried, key=lambda trial: trial[0]) is not tried[-1]:
                break
        _, penalty, fit = max(tried, key=lambda trial: trial[0])

        logits = np.empty(task.targets.shape, np.float32)
        weights = {name: np.empty((values.shape[1], count), np.float32) for name, values in features.items()}
        rest, widest = order[searched:], max(max(values.shape) for values in features.values())
        for block in [None, *blocks(len(rest), widest * len(task.folds))]:
            if block:
                problem = Regressions(task, features, rest[block])
                fit = problem.solve(penalty, self.steps)
            logits[:, problem.labels] = problem.held_out(fit)
            offsets[problem.labels] += fit.coefficients.sum(axis=0).mean(axis=0)
            for name, own in weights.items():
                own[:, problem.labels] = problem.weights(name, fit.coefficients).mean(axis=1)
        for (kind, views), own in weights.items():
            state[kind][views]["weights"] = own
        return Opinion(state | {"bias": offsets}, expit(logits), from_logits(logits[task.asked], np))

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        total = jnp.tile(state["bias"], (len(batch.present), 1))
        for views, own in by_bundle(state["dense"]):
            values = joined(batch, views)
            features = ramped(own["ramps"], values, jnp) if "ramps" in own else rescale(own["scaling"], values)
            features *= batch.present[:, views].any(axis=1)[:, None]
            total += product(features * own["factor"], own["weights"])
        for (view,), own in by_bundle(state["sparse"]):
            values = joined(batch, (view,))[:, own["columns"]] if "columns" in own else batch.views[view]
            total += product(_unit_rows(values), own["weights"])
        return from_logits(total, jnp)


def _features(task: Task) -> tuple[dict[str, Any], dict[tuple[str, str], Any]]:
    """The state without its weights, and a matrix for each bundle and sparse view. Rows have about unit length."""
    state: dict[str, Any] = {"dense": {}, "sparse": {}}
    features: dict[tuple[str, str], Any] = {}
    words = {at: own for at in range(len(task.views)) if (own := _words(task, at)) is not None}
    every = np.arange(len(task))
    for views in task.bundles:
        table, has_view = task.columns(views), np.asarray(task.present[:, views].any(axis=1))
        columns = np.arange(table.shape[1], dtype=np.int32)
        if views[0] in words and not len(columns := np.setdiff1d(columns, words[views[0]].get("columns", columns))):
            continue
        source: Any = table.take(every, columns) if views[0] in words else table
        if _bends(len(task), len(columns), table.shape[1]):
            ramps = fit_ramps(source[thinned(np.flatnonzero(has_view), _KNOT_ROWS)])
            own, values = {"ramps": ramps | {"columns": columns[ramps["columns"]]}}, ramped(ramps, source[every], np)
        else:
            scaling = usual_scaling(source, np.flatnonzero(has_view), task.given.labels)
            own = {"scaling": scaling | ({"columns": columns} if views[0] in words else {})}
            values = rescaled(scaling, source, every)
        values *= has_view[:, None]
        factor = np.float32(np.sqrt(has_view.sum() / max(np.einsum("ij,ij->", values, values), 1e-6)))
        # A few columns at unit length would be penalised far less than words, and drown them for rare labels.
        factor *= np.float32(_BESIDE_WORDS if words and len(columns) < _WORDS_WIDTH / 2 else 1)
        values *= factor
        state["dense"][bundle_name(views)] = own | {"factor": factor}
        features["dense", bundle_name(views)] = values
    for at, own in words.items():
        rows = sp.csr_array(task.views[at][task.rows][:, own.get("columns", slice(None))])
        rows.data = _compressed(np.where(np.repeat(task.present[:, at], np.diff(rows.indptr)), rows.data, 0), np)
        rows.eliminate_zeros()
        rows.data /= np.repeat(np.sqrt(rows.power(2).sum(axis=1) + 1e-20), np.diff(rows.indptr))
        # Products jump about along the axis that is not stored in order, so that should be the shorter one.
        state["sparse"][str(at)] = own
        features["sparse", str(at)] = rows.tocsc() if rows.shape[1] > rows.shape[0] else rows
    return state, features


def _bends(rows: int, width: int, with_words: int) -> bool:
    """Whether columns are read as ramps. Those are six times as many, so many rows need few columns, or many words."""
    return width <= _WIDEST_BENT and (rows * width**2 <= _MOST_BENT_SIZE or 6 * width <= with_words)


def _words(task: Task, view: int) -> dict[str, Any] | None:
    """The first state of a view that is wide and mostly zeros, or has such "columns" beside measurements."""
    if stays_sparse(task.views[view]):
        return {}
    if (view,) not in task.bundles or task.views[view].shape[1] < _WORDS_WIDTH:
        return None
    rows = task.rows[task.having((view,))]
    sample = dense(task.views[view], rows[:: 1 + len(rows) // 256])
    for own in [*({"columns": counts} for counts in counts_and_measurements(sample)[:1]), {}]:
        cells = sample[:, own.get("columns", slice(None))]
        if not (cells < 0).any() and np.count_nonzero(cells) < _WORDS_DENSITY * cells.size:
            return own
    return None


def _compressed(values: Any, xp: Any) -> Any:
    """Small weights as they are, and counts by their logarithm."""
    return xp.arcsinh(xp.nan_to_num(values))


def _unit_rows(view: Any) -> Any:
    if not isinstance(view, SparseRows):
        return unit_length(_compressed(view, jnp))
    values = _compressed(view.values, jnp)
    squares: Array = jax.ops.segment_sum(values * values, view.rows, view.shape[0], indices_are_sorted=True)
    return dataclasses.replace(view, values=values * jax.lax.rsqrt(squares + 1e-20)[view.rows])
