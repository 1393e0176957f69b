"""REHC-PML's path from label sets to pseudo-labels. Each function works under `jit`, `vmap` and `grad`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from mvml_jax.gating import straight_through
from mvml_jax.products import product


def _count(left: ArrayLike, right: ArrayLike) -> Array:
    # Zeros and ones survive the rounding of a product's factors, and the sums are float32, so this is exact.
    return product(jnp.asarray(left, jnp.float32), jnp.asarray(right, jnp.float32))


def sets_inside(
    labels: Bool[ArrayLike, "rows labels"], members: Bool[ArrayLike, "sets labels"]
) -> Bool[Array, "rows sets"]:
    """Whether all of a set's members are among a row's labels. An empty set is inside no row."""
    members = jnp.asarray(members, bool)
    return _count(labels, members.T) >= jnp.maximum(members.sum(axis=1), 1)


def structural_votes(
    gates: Float[ArrayLike, "rows sets"],
    members: Bool[ArrayLike, "sets labels"],
    *,
    where: Bool[ArrayLike, "rows sets"] | None = None,
) -> Float[Array, "rows labels"]:
    """How many of a row's open sets hold each label: `gates @ members`, over the sets in `where`."""
    return _count(gates if where is None else jnp.where(where, gates, 0), members)


def votes_from_others(
    gates: Float[ArrayLike, "rows sets"],
    members: Bool[ArrayLike, "sets labels"],
    *,
    labels: Bool[ArrayLike, "rows labels"],
) -> Float[Array, "rows labels"]:
    """How many of a row's open sets hold each label, and have all their other members among the row's `labels`.

    A label's votes do not depend on whether the row has it, so they can be trained to predict that.
    """
    lacking = _count(jnp.logical_not(labels), jnp.asarray(members).T)
    whole, but_one = (structural_votes(gates, members, where=lacking == count) for count in (0, 1))
    return jnp.where(labels, whole, but_one)


def refine_confidence(
    base: Float[Array, "rows labels"],
    votes: Float[Array, "rows labels"],
    *,
    boost: ArrayLike = 0.5,
    quorum: ArrayLike = 1.0,
    additive: ArrayLike = False,
) -> Float[Array, "rows labels"]:
    """`base * (1 + boost * sigmoid(votes - quorum))`, or `base + boost * sigmoid(votes - quorum)` if `additive`."""
    return base + jnp.where(additive, 1, base) * boost * jax.nn.sigmoid(votes - quorum)


def pseudo_labels(
    confidence: Float[Array, "rows labels"], candidates: Bool[ArrayLike, "rows labels"], *, threshold: ArrayLike = 0.8
) -> Float[Array, "rows labels"]:
    """1 for the candidates whose confidence is above `threshold`, else 0.

    The gradient passes straight through to the candidates' confidence; stop it for fixed targets.
    """
    confidence = jnp.where(candidates, confidence, 0)
    return straight_through(jnp.logical_and(candidates, confidence > threshold), confidence)
