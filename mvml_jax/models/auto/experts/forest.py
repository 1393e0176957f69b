"""A forest of extremely randomised trees. Each tree serves all labels, so rare ones borrow the others' splits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.views import padded
from mvml_jax.models.arrays import picked
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, from_logits
from mvml_jax.models.boosting import float32_below, renumbered
from mvml_jax.models.columns import best_columns
from mvml_jax.models.threads import on_all_cores

_MOST_ROWS = 30_000
_NARROW = 256
_MOST_TARGETS = 16
_LEAF_VALUES = 2**17
_IMAGINED_ROWS = 0.1
_KNOTS = 17


@dataclasses.dataclass(frozen=True)
class Forest(Expert):
    """Each tree leaves out one inner fold. A leaf holds each label's rate among its known entries.

    Attributes:
        trees: The trees of each fold. A wide table, whose trees are slow and add less, gets a third.
        width: The most columns that they read: those that bear most on some label, outside their fold.
    """

    trees: int = 60
    width: int = 768

    def price(self, task: Task) -> float:
        tried = _tried(min(task.columns().shape[1], self.width))
        return 2e-7 * self.trees * min(len(task), _MOST_ROWS) * (10 + tried + task.targets.shape[1] / 4)

    def probe(self, task: Task) -> np.ndarray:
        return Forest(trees=16, width=256).fit(task).scores

    def fit(self, task: Task) -> Opinion:
        from sklearn.tree import ExtraTreeRegressor

        table, rates = task.columns(), task.given.rates()
        scores = np.zeros(task.targets.shape, np.float32)
        count = self.trees if min(table.shape[1], self.width) <= _NARROW else self.trees // 3

        def grow(at: int) -> list[dict[str, np.ndarray]]:
            (outside, inside), generator = task.folds[at], task.run.generator(2, at)
            rows = generator.permutation(outside[task.given.known[outside].any(axis=1)])[:_MOST_ROWS]
            rows = np.sort(rows) if len(rows) else inside[:1]
            columns = np.arange(table.shape[1])
            if len(columns) > self.width:
                relevance = table.relevance(rows, task.targets[rows])
                columns = best_columns(np.square(relevance).sum(axis=1), self.width)
            features, held_out = table.take(rows, columns), table.take(inside, columns)
            # The boosted trees learn from empty cells. Here they are the column's mean, which is twice as quick.
            filled = np.maximum(np.isfinite(features).sum(axis=0), 1)
            means = (np.nansum(features, axis=0, dtype=float) / filled).astype(np.float32)
            features, held_out = (np.where(np.isnan(own), means, own) for own in (features, held_out))
            knots = _even_out(features, held_out)
            targets, weights = _few_targets(task.targets[rows] / rates**0.25), task.weights[rows]
            given = [task.given.labels[rows].astype(np.float32), task.given.known[rows].astype(np.float32)]
            grown, by_column = [], np.asfortranarray(features)
            for seed in generator.integers(2**31, size=count):
                leaf_rows = max(2, len(rows) * len(rates) // _LEAF_VALUES)
                tree = ExtraTreeRegressor(
                    max_features=_tried(len(columns)), min_samples_leaf=leaf_rows, random_state=seed
                )
                nodes = tree.fit(by_column, targets, weights, check_input=False).tree_
                is_leaf = nodes.children_left < 0
                leaf = np.cumsum(is_leaf) - 1
                members = sp.csr_array((weights, (leaf[nodes.apply(features)], np.arange(len(rows)))))
                values = (members @ given[0] + _IMAGINED_ROWS * rates) / (members @ given[1] + _IMAGINED_ROWS)
                scores[inside] += values[leaf[nodes.apply(held_out)]] / count
                children = np.stack([nodes.children_left, nodes.children_right], axis=1)
                split_on = nodes.feature[~is_leaf]
                thresholds = _uneven(nodes.threshold[~is_leaf], *knots[:, split_on])
                grown.append(
                    {
                        "column": columns[split_on],
                        "threshold": float32_below(thresholds),
                        "empty_left": means[split_on] <= thresholds,
                        "children": np.where(is_leaf, ~leaf, np.cumsum(~is_leaf) - 1)[children[~is_leaf]],
                        "values": values.astype(np.float16),
                    }
                )
            return grown

        trees = [tree for grown in on_all_cores(grow, range(len(task.folds))) for tree in grown]
        return Opinion(_packed(trees), scores, _clues(scores[task.asked], np))

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        state = jax.tree.map(jnp.asarray, state)
        features = picked(batch, state["columns"])
        starts = jnp.arange(len(features)) * features.shape[1]

        def descend(at: Array) -> Array:
            node = jnp.maximum(at, 0)
            column, threshold, empty_left = (_at(state[name], node) for name in ("column", "threshold", "empty_left"))
            values = _at(features, starts + column)
            goes_left = jnp.where(jnp.isnan(values), empty_left, values <= threshold)
            return jnp.where(at < 0, at, _at(state["children"], 2 * node + 1 - goes_left))

        roots = jnp.tile(state["roots"][:, None], (1, len(features)))
        leaves = ~jax.lax.while_loop(lambda at: (at >= 0).any(), descend, roots)
        return _clues(state["values"][leaves].mean(axis=0, dtype=jnp.float32), jnp)


def _at(table: Array, places: Array) -> Array:
    """A table's values by their flat places. Checking those would take longer than the walk itself."""
    return table.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _clues(scores: Any, xp: Any) -> Evidence:
    return from_logits(xp.log((scores + 0.005) / (1.005 - scores)), xp)


def _tried(width: int) -> int:
    """How many columns a node tries: a third of a narrow table, and little more than the root of a wide one."""
    return max(1, min(round(width / 3), round(1.5 * width**0.5)))


def _even_out(features: np.ndarray, held_out: np.ndarray) -> Float[np.ndarray, "2 width knots"]:
    """Move each column halfway to its ranks, in place, as random thresholds would miss the bulk of a skewed one.

    Returns each column's knots, and their new places from 0 to 1.
    """
    knots = np.sort(features.T)[:, np.linspace(0, len(features) - 1, _KNOTS).astype(int)].astype(float)
    ranks = np.cumsum(np.diff(knots, prepend=knots[:, :1]) > 0, axis=1)
    places: Any = sum(own / np.maximum(own[:, -1:], 1e-300) for own in (ranks, knots - knots[:, :1])) / 2
    for values in (features, held_out):
        for column, own, new in zip(values.T, knots, places, strict=True):
            column[:] = np.interp(column, own, new)
    return np.stack([knots, places])


def _uneven(thresholds: np.ndarray, knots: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Thresholds in their columns' own units, given each one's row of `_even_out`."""
    steps = np.diff(places)
    passed = np.clip((thresholds[:, None] - places[:, :-1]) / np.maximum(steps, 1e-300), 0, 1)
    return knots[:, 0] + (passed * np.diff(knots)).sum(axis=1)


def _few_targets(targets: np.ndarray) -> np.ndarray:
    """The targets or, as a split costs in proportion to them, their main components."""
    if targets.shape[1] <= _MOST_TARGETS:
        return targets
    return targets @ np.linalg.eigh(targets.T @ targets)[1][:, -_MOST_TARGETS:]


def _packed(trees: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """All trees in one table of nodes and one of leaves. A child that is a leaf has its number inverted."""
    nodes, leaves, roots = 0, 0, []
    for tree in trees:
        tree["children"] += np.where(tree["children"] < 0, -leaves, nodes)
        roots.append(nodes if len(tree["column"]) else ~leaves)
        nodes, leaves = nodes + len(tree["column"]), leaves + len(tree["values"])
    size = 1 << leaves.bit_length()
    state = {name: padded(np.concatenate([tree[name] for tree in trees]), size) for name in trees[0]}
    state["columns"], state["column"] = renumbered(state["column"])
    return state | {"children": state["children"].astype(np.int32), "roots": np.array(roots, np.int32)}
