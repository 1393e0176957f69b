"""The backbone of DICNet and MTD: autoencoders for each view, and one linear classifier on their fused codes."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mvml_jax import fusion, losses
from mvml_jax.models.networks.layers import Activation, Linear, ViewLinear
from mvml_jax.models.networks.network import Network
from mvml_jax.training.inputs import Inputs, Targets


class Codes(NamedTuple):
    """What the backbone computes from a batch. The logits lack the labels' prior."""

    channels: Float[Array, "channels views slots embedding"]
    fused: Float[Array, "rows embedding"]
    logits: Float[Array, "rows labels"]
    rebuilt: list[Float[Array, "slots _width"]]


class AutoencodersModule(nn.Module):
    """One encoder for each view, or a shared and a private one. A decoder reads the sum of its view's codes."""

    hidden: int
    embedding: int
    labels: int
    channels: int

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike | None = None) -> Codes:
        hidden = jnp.stack([ViewLinear(self.hidden, name=f"channel{at}")(inputs) for at in range(self.channels)])
        codes = Linear(self.embedding, name="encoders")(Activation(name="encoding")(hidden, dropout))
        fuse: Any = fusion.mean_over_views if self.channels == 1 else fusion.fuse
        fused = nn.relu(fuse(*map(inputs.unpack, codes), where=inputs.present))
        decoded = Activation(name="decoding")(Linear(self.hidden, name="decoders")(codes.sum(axis=0)))
        rebuilt = [Linear(view.shape[1], name=f"decoder{at}")(decoded[at]) for at, view in enumerate(inputs.views)]
        return Codes(codes, fused, Linear(self.labels, name="classifier")(fused), rebuilt)


class Autoencoders(Network):
    """A network on that backbone. Its layers are those of our DCL, so that a table compares the objectives.

    Attributes:
        gamma: The weight of the reconstruction, which is summed over the views.
    """

    channels: ClassVar[int]
    gamma: float = 0.02

    def module(self, constants: Any) -> nn.Module:
        return AutoencodersModule(self.hidden, self.embedding, len(constants["prior"]), self.channels)

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        codes: Any = self.module(constants).apply({"params": weights}, inputs)
        return constants["prior"] + codes.logits

    def supervised(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Codes, Array, dict[str, Array]]:
        """Encode a training batch. Returns the codes, and classification with reconstruction: sum and parts."""
        codes: Any = self.module(constants).apply({"params": weights}, inputs, self.dropout, rngs={"dropout": key})
        logits, rows = constants["prior"] + codes.logits, inputs.count
        mean_error = losses.reconstruction_loss(codes.rebuilt, inputs.views, where=inputs.used.T, batch_rows=rows)
        parts = {
            "classification": losses.cross_entropy(logits, targets.labels, where=targets.known, batch_rows=rows),
            "reconstruction": len(inputs.views) * mean_error,
        }
        return codes, parts["classification"] + self.gamma * parts["reconstruction"], parts
