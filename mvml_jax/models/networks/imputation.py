"""Targets for a row's unknown labels, from a network's own scores and the row's known labels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.models.networks.layers import Linear
from mvml_jax.training.inputs import Targets

_WIDTH = 256
_WITHHELD = 0.25


class Teacher(nn.Module):
    """Corrects a row's logits, given the labels that it is shown and how much each surprises those logits."""

    @nn.compact
    def __call__(
        self, logits: Float[Array, "rows labels"], labels: ArrayLike, shown: Bool[ArrayLike, "rows labels"]
    ) -> Float[Array, "rows labels"]:
        given = jnp.broadcast_to(jnp.where(shown, labels, 0.0), logits.shape)
        clues = jnp.hstack([given, jnp.where(shown, given - nn.sigmoid(logits), 0)])
        return logits + Linear(logits.shape[1], name="output")(nn.gelu(Linear(_WIDTH, name="input")(clues)))


def impute(
    weights: dict, logits: Float[Array, "rows labels"], targets: Targets, key: PRNGKeyArray, batch_rows: Array
) -> tuple[Float[Array, "rows labels"], Float[Array, ""]]:
    """The labels with the teacher's probabilities in the unknown entries, and the teacher's loss.

    The teacher learns to tell a random part of the known labels from the rest. No gradient passes between it and
    the network that gave the logits.
    """
    logits, labels, known = jax.lax.stop_gradient(logits), targets.labels, targets.known

    def taught(shown: Array) -> Array:
        return Teacher().apply({"params": weights}, logits, labels, shown)  # type: ignore[return-value]

    withheld = known & jax.random.bernoulli(key, _WITHHELD, known.shape)
    loss = losses.cross_entropy(taught(known & ~withheld), labels, where=withheld, batch_rows=_WITHHELD * batch_rows)
    return jnp.where(known, labels, jax.lax.stop_gradient(nn.sigmoid(taught(known)))), loss
