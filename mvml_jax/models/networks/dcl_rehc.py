"""The two papers as one network: DCL's fused representation feeds REHC-PML's gate, votes and self-training."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from mvml_jax.models.base import static
from mvml_jax.models.networks.dcl import DCL, Encoding
from mvml_jax.models.networks.layers import Linear, Perceptron
from mvml_jax.models.networks.rehc import Evidence, LabelEmbeddings, SelfTraining
from mvml_jax.training.inputs import Inputs, Targets

_SET_EMBEDDING = 128


class EvidenceHeads(nn.Module):
    """REHC-PML's auxiliary network, projection and label embeddings, on a fused representation."""

    hidden: int
    labels: int

    @nn.compact
    def __call__(self, fused: Array, dropout: ArrayLike | None = None) -> Evidence:
        width = min(_SET_EMBEDDING, fused.shape[1])
        return Evidence(
            Linear(self.labels, name="auxiliary")(fused),
            Perceptron(self.hidden, width, name="projection")(fused, dropout),
            *LabelEmbeddings(self.labels, width, name="labels")(),
        )


class JoinedModule(nn.Module):
    """DCL with the evidence heads."""

    dcl: nn.Module
    heads: EvidenceHeads

    def __call__(self, inputs: Inputs) -> Evidence:
        return self.heads(self.dcl(inputs).fused)


class DCLREHC(DCL, SelfTraining):
    """Missing views, unknown labels and candidates at once. It has the settings of both parents."""

    # A linear auxiliary head is less sure of itself than REHC-PML's own network, so its threshold is lower.
    threshold_power: ClassVar[float] = 0.6
    weight_decay: float = 0.3
    impute: bool = static(False)

    def module(self, constants: Any) -> JoinedModule:
        return JoinedModule(super().module(constants), EvidenceHeads(self.hidden, len(constants["prior"])))

    def encode(self, weights: Any, constants: Any, inputs: Inputs, key: PRNGKeyArray | None = None) -> Encoding:
        return super().encode(weights["dcl"], constants, inputs, key)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        dcl_key, dropout_key, gate_key = jax.random.split(key, 3)
        encoding, extra, parts = self.represent(weights, constants, inputs, dcl_key)
        evidence: Any = EvidenceHeads(self.hidden, len(constants["prior"])).apply(
            {"params": weights["heads"]}, encoding.fused, self.dropout, rngs={"dropout": dropout_key}
        )
        labels, _, own = self.self_train(evidence, constants, inputs, targets, gate_key)
        # The weight is left out, or it would change the balance with DCL's other losses.
        targets = dataclasses.replace(targets, labels=labels)
        supervised = self.supervise(weights["dcl"], encoding, constants, inputs, targets, dcl_key)
        return sum(supervised.values(), extra + own["auxiliary"]), parts | supervised | own
