"""MTD (Liu and others, NeurIPS 2023): masked views, two decoupled channels and a graph of shared labels."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.models.networks.autoencoders import Autoencoders
from mvml_jax.training.inputs import Inputs, Targets

# Two rows are half similar when their common positives times their common known labels reach this.
_HALF_SIMILAR = 100


def channel_contrast(
    shared: Float[Array, "rows views width"],
    private: Float[Array, "rows views width"],
    present: Bool[Array, "rows views"],
) -> Float[Array, ""]:
    """Within each row that has two views, pull the shared codes together and make all other pairs orthogonal.

    A row's term is the mean squared cosine of the other pairs, over twice the shared pairs' mean of
    `(cosine + 1) / 2`. The terms are summed.
    """
    codes = _unit(jnp.concatenate([shared, private], axis=1))
    cosines = codes @ codes.swapaxes(1, 2)
    has = jnp.tile(present, 2)
    pairs = has[:, :, None] & has[:, None, :] & ~jnp.eye(has.shape[1], dtype=bool)
    is_shared = jnp.arange(has.shape[1]) < present.shape[1]
    together = pairs & is_shared[:, None] & is_shared

    def mean(values: Array, among: Array) -> Array:
        return (values * among).sum(axis=(1, 2)) / jnp.maximum(among.sum(axis=(1, 2)), 1)

    terms = mean(jnp.square(cosines), pairs & ~together) / jnp.maximum(mean(cosines + 1, together), 1e-6)
    return jnp.where(present.sum(axis=1) > 1, terms, 0).sum()


def label_graph(
    codes: Float[Array, "rows width"], labels: Bool[Array, "rows labels"], known: Bool[Array, "rows labels"]
) -> Float[Array, ""]:
    """Half the squared distances between rows' unit codes, summed with weights that grow with their common labels."""
    positive, annotated = (labels & known).astype(jnp.float32), known.astype(jnp.float32)
    overlap = (positive @ positive.T) * (annotated @ annotated.T)
    unit = _unit(codes)
    lengths = jnp.square(unit).sum(axis=1, keepdims=True)
    return (overlap / (overlap + _HALF_SIMILAR) * (lengths - unit @ unit.T)).sum()


def _unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(axis=-1, keepdims=True), 1e-12))


class MTD(Autoencoders):
    """A baseline for missing views and missing labels.

    Attributes:
        alpha: The weight of the label graph, a mean over pairs of rows.
        beta: The weight of the channel contrast, a mean over rows.
        fragment: The share of each view that the fragment mask zeroes in training.
    """

    channels: ClassVar[int] = 2
    alpha: float = 0.0001
    beta: float = 0.001
    fragment: float = 0.25

    def check(self) -> None:
        super().check()
        self.require_shares("fragment")

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        mask_key, dropout_key = jax.random.split(key)
        masked = dataclasses.replace(
            inputs, views=tuple(losses.fragment_mask(mask_key, inputs.views, share=self.fragment))
        )
        codes, total, parts = self.supervised(weights, constants, masked, targets, dropout_key)
        shared, private = map(inputs.unpack, codes.channels)
        parts["contrast"] = channel_contrast(shared, private, inputs.present) / inputs.count
        parts["label_graph"] = label_graph(codes.fused, targets.labels, targets.known) / inputs.count**2
        return total + self.alpha * parts["label_graph"] + self.beta * parts["contrast"], parts
