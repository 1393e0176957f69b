"""The plain baseline: one MLP on all views, by default with cross-entropy on the known labels."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.models.base import static
from mvml_jax.models.networks.layers import JoinedPerceptron
from mvml_jax.models.networks.network import Network
from mvml_jax.training.inputs import Inputs, Targets

_CRITERIA = {
    "cross_entropy": losses.cross_entropy,
    "asymmetric": losses.asymmetric_loss,
    "hill": losses.hill_loss,
    "entropy_maximisation": losses.entropy_maximisation_loss,
    "large_loss": losses.large_loss,
    "nnpu": losses.nnpu_loss,
}


class MLP(Network):
    """REHC-PML's classifier, trained on the labels as they are given. It has no use for `embedding`.

    Attributes:
        criterion: The loss: cross_entropy, asymmetric, hill, entropy_maximisation, large_loss or nnpu. All but the
            first allow that a false label may be a missed positive, outside trusted rows.
        doubt: For large_loss, the share of entries to drop, for each epoch that has passed.
        listed_share: For nnpu, the share of the true positives that the labels list.
    """

    criterion: str = static("cross_entropy")
    doubt: float = 0.001
    listed_share: float = 0.5

    def check(self) -> None:
        super().check()
        if not isinstance(self.criterion, str) or self.criterion not in _CRITERIA:
            raise unknown_name("criterion", str(self.criterion), _CRITERIA)
        self.require_shares("doubt")
        if not 0 < self.listed_share <= 1:
            raise InputError(f"The setting listed_share is {self.listed_share}; it must be above 0, and 1 at most.")

    def module(self, constants: Any) -> nn.Module:
        return JoinedPerceptron(self.hidden, len(constants["prior"]))

    def refresh(self, weights: Any, constants: Any, epoch: Array) -> Any:
        return constants | {"epoch": epoch}

    def logits(self, weights: Any, constants: Any, inputs: Inputs, key: PRNGKeyArray | None = None) -> Array:
        rngs = None if key is None else {"dropout": key}
        return constants["prior"] + self.module(constants).apply({"params": weights}, inputs, self.dropout, rngs=rngs)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        logits, labels, rows = self.logits(weights, constants, inputs, key), targets.labels, inputs.count
        if self.criterion == "cross_entropy":
            return losses.cross_entropy(logits, labels, where=targets.known, batch_rows=rows), {}
        doubtful = targets.known & ~targets.trusted[:, None]
        options: dict[str, Any] = {"batch_rows": rows}
        if self.criterion == "large_loss":
            options["share"] = self.doubt * constants["epoch"]
        elif self.criterion == "nnpu":
            # The batch's own rate keeps the risk unbiased for a label that most batches lack.
            rate = (labels & doubtful).sum(axis=0) / jnp.maximum(doubtful.sum(axis=0), 1)
            options = {"prevalence": jnp.minimum(rate / self.listed_share, 1)}
        criterion: Any = _CRITERIA[self.criterion]
        checked = losses.cross_entropy(logits, labels, where=targets.known & ~doubtful, batch_rows=rows)
        return checked + criterion(logits, labels, where=doubtful, **options), {}
