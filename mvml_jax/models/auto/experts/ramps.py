"""A table's columns as ramps between their quantiles, so that a linear model can bend and can see empty cells."""

import itertools
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from mvml_jax.data.views import padded

Ramps: TypeAlias = dict[str, Any]

_QUANTILES = (0.01, 0.1, 0.35, 0.65, 0.9, 0.99)
# Each column also has one ramp over its whole range. It is higher, so that a straight line costs less than a bend.
_BEND, _LINE = 0.7, 1.5
_FARTHEST = 1e37


def fit_ramps(values: Float[np.ndarray, "rows width"]) -> Ramps:
    """The ramps of every column that varies, and a step for every column that is sometimes empty."""
    ramps: list[tuple[float, ...]] = []
    for at, column in enumerate(values.T):
        filled = np.sort(column[~np.isnan(column)]).clip(-_FARTHEST, _FARTHEST)
        if 0 < len(filled) < len(column):
            ramps.append((at, 0, 1, 0, 1))
        if not len(filled) or filled[0] == filled[-1]:
            continue
        knots = np.unique(np.quantile(filled, _QUANTILES, method="nearest"))
        if len(knots) == 1:  # A rare value: its ramp ends at the nearest one, so that a wild cell sets no scale.
            others = filled[filled != knots[0]]
            knots = np.sort([knots[0], others[np.abs(others - knots[0]).argmin()]])
        if len(knots) > 2:
            ramps += [(at, low, high, _BEND, 0) for low, high in itertools.pairwise(knots)]
        ramps.append((at, knots[0], knots[-1], _LINE if len(knots) > 2 else 1, 0))
    # Flat ramps fill them up to one of few counts, so that the splits of a study share a compiled program.
    columns, low, high, height, empty = padded(np.array(ramps, np.float32).reshape(-1, 5)).T.copy()
    state = {"columns": columns.astype(np.int32), "low": low, "high": high, "height": height, "empty": empty}
    own = values[:, state["columns"]]
    means = np.nansum(_rising(state, own, np), axis=0) / np.maximum((~np.isnan(own)).sum(axis=0), 1)
    shares = np.isnan(own).mean(axis=0) * empty
    return state | {"mean": (means + shares).astype(np.float32), "empty": (empty - shares).astype(np.float32)}


def ramped(ramps: Ramps, values: Float[Any, "rows width"], xp: Any) -> Float[Any, "rows ramps"]:
    """The centred features. An empty cell stands at each ramp's mean."""
    values = values[:, ramps["columns"]]
    return xp.where(xp.isnan(values), ramps["empty"], _rising(ramps, values, xp) - ramps["mean"])


def _rising(ramps: Ramps, values: Any, xp: Any) -> Any:
    low, high = ramps["low"], ramps["high"]
    return (xp.clip(values, low, high) - low) / xp.maximum(high - low, 1e-30) * ramps["height"]
