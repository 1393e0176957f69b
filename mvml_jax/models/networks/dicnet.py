"""DICNet (Liu and others, AAAI 2023): an autoencoder for each view, with contrast between the views' codes."""

from typing import Any, ClassVar

from jaxtyping import Array, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.models.networks.autoencoders import Autoencoders
from mvml_jax.training.inputs import Inputs, Targets


class DICNet(Autoencoders):
    """A baseline for missing views and missing labels.

    Attributes:
        beta: The weight of the contrast.
        temperature: Divides the cosines.
    """

    channels: ClassVar[int] = 1
    beta: float = 0.005
    temperature: float = 1.0

    def check(self) -> None:
        super().check()
        self.require_positive("temperature")

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        codes, total, parts = self.supervised(weights, constants, inputs, targets, key)
        # DCL's similarity halves the cosine and DICNet's does not.
        parts["contrast"] = losses.contrastive_loss(
            codes.channels[0].swapaxes(0, 1),
            where=inputs.used.T,
            temperature=self.temperature / 2,
            ids=None if inputs.rows is None else inputs.rows.T,
            batch_rows=inputs.count,
        )
        return total + self.beta * parts["contrast"], parts
