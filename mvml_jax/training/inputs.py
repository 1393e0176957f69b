"""What a network sees in a step: scaled views with their present rows packed together, and the labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int, Shaped

from mvml_jax.data.scaling import Scaler, scale


@struct.dataclass
class Inputs:
    """A batch's features. Each view fills its slots with the rows that have it, so missing views cost no work.

    Attributes:
        views: For each view, (slots, width) scaled features, with zeros in the unused slots.
        used: Which slots hold a row.
        present: Which views each row has. A padding row has none.
        rows: The row in each slot, or None where slot i holds row i.
        slots: The slot of each row's view, or None likewise.
    """

    views: tuple[Any, ...]
    used: Bool[Any, "views slots"]
    present: Bool[Any, "rows views"]
    rows: Int[Any, "views slots"] | None = None
    slots: Int[Any, "views rows"] | None = None

    @property
    def count(self) -> Float[Array, ""]:
        """The batch's rows, without padding."""
        return jnp.maximum(self.present.any(axis=1).sum(dtype=jnp.float32), 1)

    def pack(self, values: Shaped[Array, "rows width"]) -> Shaped[Array, "views slots width"]:
        """Values of the rows, copied to their slots, with zeros in the unused ones."""
        taken = values if self.rows is None else jnp.asarray(values).at[self.rows].get(mode="promise_in_bounds")
        return jnp.where(self.used[..., None], taken, jnp.zeros((), values.dtype))

    def unpack(self, values: Float[Array, "views slots width"]) -> Float[Array, "rows views width"]:
        """Values computed on the slots, in the order of the rows, with zeros for missing views."""
        if self.rows is None:
            return jnp.where(self.used[..., None], values, 0).swapaxes(0, 1)
        return _move(values, (self.slots, self.present.T), (self.rows, self.used)).swapaxes(0, 1)

    def scaled(self, scalers: Sequence[Scaler]) -> "Inputs":
        """These inputs with their raw views scaled. Whatever the unused slots held is gone."""
        views = (
            jnp.where(used[:, None], scale(scaler, view), 0)
            for scaler, view, used in zip(scalers, self.views, self.used, strict=True)
        )
        return dataclasses.replace(self, views=tuple(views))


@struct.dataclass
class Targets:
    """A batch's labels.

    Attributes:
        labels: The given positives.
        known: The entries that count in a loss (`Split.counted`). A padding row has none.
        trusted: The rows whose labels are right.
        rows: Each row's number in the Dataset, and 0 for padding.
    """

    labels: Bool[Any, "rows labels"]
    known: Bool[Any, "rows labels"]
    trusted: Bool[Any, " rows"]
    rows: Int[Any, " rows"] | None = None


def _take(values: Array, route: tuple[Array, Array]) -> Array:
    places, valid = route
    taken = jax.vmap(lambda table, at: table.at[at].get(mode="promise_in_bounds"))(values, places)
    return jnp.where(valid[..., None], taken, 0)


@jax.custom_vjp
def _move(values: Array, there: tuple[Array, Array], back: tuple[Array, Array]) -> Array:
    """A one-to-one gather. Its gradient is the gather back, which is faster than a scatter and deterministic."""
    return _take(values, there)


_move.defvjp(
    lambda values, there, back: (_take(values, there), back),
    lambda back, gradient: (_take(gradient, back), None, None),
)
