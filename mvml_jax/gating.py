"""REHC-PML's choice of the label sets that bear on a row. Each function works under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from mvml_jax.products import product


def pool_sets(
    embeddings: Float[Array, "labels width"],
    members: Bool[ArrayLike, "sets labels"],
    *,
    attention: Float[Array, " labels"] | None = None,
) -> Float[Array, "sets width"]:
    """Each set's embedding: its members' embeddings, weighted by the softmax of their `attention` scores.

    Without scores it is their mean. An empty set gets zeros.
    """
    members = jnp.asarray(members, bool)
    scores = jnp.where(members, 0.0 if attention is None else attention, -1e30)
    weights = jnp.where(members, jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=1, keepdims=True))), 0)
    total = weights.sum(axis=1, keepdims=True)
    return product(weights, embeddings) / jnp.where(total > 0, total, 1)


def straight_through(hard: ArrayLike, soft: Array) -> Array:
    """Exactly `hard` forward, with the gradient of `soft`."""
    return (soft - jax.lax.stop_gradient(soft)) + hard


def gumbel_gate(key: PRNGKeyArray, relevance: Array, *, temperature: ArrayLike = 1.0) -> Array:
    """A random gate: 0 or 1 forward, the gradient of `sigmoid((relevance + noise) / temperature)` backward.

    The noise is one Gumbel draw, so a gate opens with probability `1 - exp(-exp(relevance))`.
    """
    noisy = relevance + jax.random.gumbel(key, relevance.shape)
    return straight_through(noisy > 0, jax.nn.sigmoid(noisy / temperature))
