"""Pure functions on the rows of a Batch, dense or sparse, at a precision that is the same on every device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mvml_jax.data.batch import Batch, SparseRows
from mvml_jax.data.views import blocks, padded


def product(left: ArrayLike | SparseRows, right: ArrayLike) -> Array:
    """A matrix product in full float32, which accelerators do not give by default."""
    if isinstance(left, SparseRows):
        terms = left.values[:, None] * jnp.asarray(right)[left.columns]
        return jax.ops.segment_sum(terms, left.rows, left.shape[0], indices_are_sorted=True)
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def in_blocks(compiled: Callable[[Any], Any], rows: int, take: Callable[[slice], Any], size: int = 256) -> Any:
    """A row-wise function of any number of rows, through one compiled program. Both ends are trees on the host."""
    results = None
    for block in blocks(rows, values=size) if rows else [slice(0, 0)]:
        found, structure = jax.tree.flatten(compiled(jax.tree.map(lambda values: padded(values, size), take(block))))
        results = results or [np.empty((rows, *values.shape[1:]), values.dtype) for values in found]
        for result, values in zip(results, found, strict=True):
            result[block] = np.asarray(values)[: block.stop - block.start]
    return jax.tree.unflatten(structure, results or [])


def unit_length(values: Array) -> Array:
    """Each row divided by its length. A row of zeros stays so."""
    return values * jax.lax.rsqrt((values * values).sum(axis=-1, keepdims=True) + 1e-20)


def densely(view: Any) -> Float[Array, "rows width"]:
    """A view of a Batch as a dense matrix."""
    if isinstance(view, SparseRows):
        return jnp.zeros(view.shape, jnp.float32).at[view.rows, view.columns].add(view.values)
    return jnp.asarray(view)


def joined(batch: Batch, views: tuple[int, ...]) -> Float[Array, "rows width"]:
    """Some views side by side, with empty cells where one is missing."""
    return jnp.hstack([jnp.where(batch.present[:, [at]], densely(batch.views[at]), jnp.nan) for at in views])


def picked(batch: Batch, columns: Int[Array, " columns"]) -> Float[Array, "rows columns"]:
    """Some rising columns of all views side by side, with empty cells where a view is missing."""
    result, start = jnp.zeros((len(batch.present), len(columns)), jnp.float32), 0
    for at, view in enumerate(batch.views):
        own = columns - start
        if isinstance(view, SparseRows):
            places = jnp.searchsorted(own, view.columns)
            values = jnp.where(own[places] == view.columns, view.values, 0)
            found = jnp.zeros_like(result).at[view.rows, places].add(values, mode="drop")
        else:
            found = jnp.take(view, own, axis=1, mode="clip")
        result = jnp.where(own >= 0, jnp.where(batch.present[:, [at]], found, jnp.nan), result)
        start += view.shape[1]
    return result
