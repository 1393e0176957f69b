"""LightGBM's trees as plain arrays, so that a saved model holds no code and predicts under `jit`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.views import padded
from mvml_jax.models.arrays import picked

Trees: TypeAlias = dict[str, np.ndarray]

_FIXED = {
    "objective": "binary",
    "num_threads": 1,
    "verbose": -1,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
}
_EVERY_LEAF = np.uint32(2**32 - 1)
_TREES_AT_ONCE = 128


def binned(features: np.ndarray, settings: Mapping[str, Any]) -> Any:
    """Features as a LightGBM Dataset with no labels yet. Its `subset` is several times as quick to make."""
    import lightgbm

    return lightgbm.Dataset(features, params={**settings, **_FIXED}).construct()


def new_booster(data: Any, labels: np.ndarray, weights: np.ndarray, settings: Mapping[str, Any]) -> Any:
    """A LightGBM Booster for one label, with no trees yet. It takes `data` over, and has at most 32 leaves."""
    import lightgbm

    return lightgbm.Booster({**settings, **_FIXED}, data.construct().set_label(labels).set_weight(weights))


def trees_of(booster: Any, rounds: int, columns: np.ndarray, label: int, share: float = 1.0) -> Trees:
    """The first trees of a booster that was given these `columns`. `share` scales what they add to the label's logit.

    A node's `left` and `right` have a bit for each leaf that stays possible when a row goes that way.
    """
    text, nodes = booster.model_to_string(rounds), booster.params["num_leaves"] - 1
    leaves = np.array(re.findall(r"\nnum_leaves=(\d+)", text), int)

    def table(name: str, of_leaves: bool = False) -> np.ndarray:
        values = np.zeros((len(leaves), nodes + of_leaves))
        filled = np.arange(nodes + of_leaves) < (leaves - 1 + of_leaves)[:, None]
        values[filled] = np.array(" ".join(re.findall(rf"\n{name}=(.*)", text)).split(), float)
        return values

    # Leaves follow the nodes, which LightGBM numbers parents first. It writes a leaf's number inverted.
    children = [np.where(at < 0, nodes - 1 - at, at).astype(int) for at in (table("left_child"), table("right_child"))]
    below = np.tile(np.array([0] * nodes + [1 << leaf for leaf in range(nodes + 1)], np.uint32), (len(leaves), 1))
    each, real = np.arange(len(leaves)), np.arange(nodes) < leaves[:, None] - 1
    for node in reversed(range(nodes)):
        below[:, node] = (below[each, children[0][:, node]] | below[each, children[1][:, node]]) * real[:, node]
    left, right = (np.take_along_axis(below, at, 1) * real for at in children)
    counts = np.hstack([table("internal_count"), table("leaf_count", of_leaves=True)])
    larger_left = np.greater(*(np.take_along_axis(counts, at, 1) for at in children))
    kind = table("decision_type").astype(int)
    return {
        "column": columns[table("split_feature").astype(int)].astype(np.int32),
        "threshold": float32_below(table("threshold")),
        # In a column that had no empty cell, LightGBM would read one as 0. Here it follows most rows.
        "empty_left": np.where(kind >> 2 == 2, kind & 2 > 0, larger_left),
        "left": ~right,
        "right": ~left,
        "values": (table("leaf_value", of_leaves=True) * share).astype(np.float32),
        "label": np.full(len(leaves), label, np.int32),
    }


def float32_below(thresholds: np.ndarray) -> np.ndarray:
    """Thresholds in float32 that send every float32 value the same way."""
    rounded = np.clip(thresholds, -np.finfo(np.float32).max, np.finfo(np.float32).max).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def packed(trees: Sequence[Trees], offsets: Float[np.ndarray, " labels"]) -> dict[str, Any]:
    """The state for `logits`. Its sizes are powers of two, so that the splits of a study share a compiled program."""
    state: dict[str, Any] = {"offsets": offsets.astype(np.float32)}
    if not trees:
        return state
    every = {name: np.concatenate([own[name] for own in trees]) for name in trees[0]}
    state["columns"], every["column"] = renumbered(every["column"])
    size = max(_TREES_AT_ONCE, 1 << (len(every["label"]) - 1).bit_length())
    return state | {"trees": {name: padded(values, size) for name, values in every.items()}}


def renumbered(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct columns for `picked`, padded to a power of two, and the place of each column among them."""
    distinct, places = np.unique(columns, return_inverse=True)
    size = max(32, 1 << (len(distinct) - 1).bit_length())
    return np.pad(distinct, (0, size - len(distinct)), "edge").astype(np.int32), places.astype(np.int32)


def logits(state: Any, batch: Batch) -> Float[Array, "rows labels"]:
    """The sum of each label's trees. Every node is tested for every row, which is faster than following paths."""
    total = jnp.tile(state["offsets"][:, None], (1, len(batch.present)))
    if "trees" not in state:
        return total.T
    features = picked(batch, state["columns"]).T

    def add(total: Array, trees: Any) -> tuple[Array, None]:
        possible: Any = _EVERY_LEAF
        for node in range(trees["column"].shape[1]):
            own = {name: trees[name][:, node, None] for name in ("threshold", "empty_left", "left", "right")}
            values = features[trees["column"][:, node]]
            goes_left = jnp.where(jnp.isnan(values), own["empty_left"], values <= own["threshold"])
            possible &= jnp.where(goes_left, own["left"], own["right"])
        first = jax.lax.population_count((possible - 1) & ~possible)
        return total.at[trees["label"]].add(jnp.take_along_axis(trees["values"], first, 1, mode="clip")), None

    stacks = jax.tree.map(lambda values: values.reshape(-1, _TREES_AT_ONCE, *values.shape[1:]), state["trees"])
    return jax.lax.scan(add, total, stacks)[0].T
