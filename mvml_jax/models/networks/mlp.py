"""The plain baseline: one MLP on all views, with cross-entropy on the known labels."""

from typing import Any

import flax.linen as nn
from jaxtyping import Array, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.models.networks.layers import JoinedPerceptron
from mvml_jax.models.networks.network import Network
from mvml_jax.training.inputs import Inputs, Targets


class MLP(Network):
    """REHC-PML's classifier, trained on the labels as they are given. It has no use for `embedding`."""

    def module(self, constants: Any) -> nn.Module:
        return JoinedPerceptron(self.hidden, len(constants["prior"]))

    def logits(self, weights: Any, constants: Any, inputs: Inputs, key: PRNGKeyArray | None = None) -> Array:
        rngs = None if key is None else {"dropout": key}
        return constants["prior"] + self.module(constants).apply({"params": weights}, inputs, self.dropout, rngs=rngs)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        logits = self.logits(weights, constants, inputs, key)
        return losses.cross_entropy(logits, targets.labels, where=targets.known, batch_rows=inputs.count), {}
