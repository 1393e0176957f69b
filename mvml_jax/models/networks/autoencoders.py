"""What DICNet and MTD share: autoencoders for each view, and one linear classifier on their fused codes."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mvml_jax import fusion, losses
from mvml_jax.models.networks.layers import Linear, ViewAutoencoders
from mvml_jax.models.networks.network import Network
from mvml_jax.training.inputs import Inputs, Targets


class Codes(NamedTuple):
    """What the backbone computes from a batch. The logits lack the labels' prior."""

    channels: Float[Array, "channels views slots embedding"]
    fused: Float[Array, "rows embedding"]
    logits: Float[Array, "rows labels"]
    rebuilt: list[Float[Array, "slots _width"]]


class AutoencodersModule(ViewAutoencoders):
    """One encoder for each view, or a shared and a private one. A decoder reads the sum of its view's codes."""

    channels: int

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike | None = None) -> Codes:
        codes = self.encoded(inputs, [f"channel{at}" for at in range(self.channels)], dropout)
        fuse: Any = fusion.mean_over_views if self.channels == 1 else fusion.fuse
        fused = nn.relu(fuse(*map(inputs.unpack, codes), where=inputs.present))
        rebuilt = self.decoded(codes.sum(axis=0), inputs)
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
