"""DCL and REHC-PML with none of our additions. docs/baselines.md lists what their papers leave open."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from mvml_jax import voting
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.models.base import static
from mvml_jax.models.common import fit_constants
from mvml_jax.models.networks.dcl import DCL
from mvml_jax.models.networks.published import Published
from mvml_jax.models.networks.rehc import REHC
from mvml_jax.training.inputs import Inputs, Targets


class Unaided(Published):
    """Put before one of our networks, it gives that network z-scores, plain Adam, and logits that start at 0.

    Attributes:
        roots: Use our scaling, which takes roots of counts and histograms, in place of z-scores.
    """

    hidden: int = static(512)
    epochs: int = static(200)
    learning_rate: float = 1e-3
    roots: bool = False

    def optimiser(self, learning_rate: Array) -> optax.GradientTransformation:
        return optax.adamw(self.peak_rate, weight_decay=self.weight_decay)

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        return super().prepare(views, run) | ({} if self.roots else fit_constants(views, run.split, "standard"))

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        return super().logits(weights, _without_prior(constants), inputs)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        return super().loss(weights, _without_prior(constants), inputs, targets, key)


class DCLPaper(Unaided, DCL):
    """DCL as its paper gives it. It has the settings of `dcl`."""

    revision: ClassVar[int] = 3

    alpha: float = 0.5
    beta: float = 0.03
    view_share: float = 0.0
    impute: bool = static(False)


class REHCPaper(Unaided, REHC):
    """Our closest reading of the REHC-PML paper. It has the settings of `rehc`.

    Every open set votes. The gate learns from the classifier's loss alone, through the pseudo-labels.
    """

    embedding: int = static(128)
    sets: int = static(100)
    boost: float = 0.5
    quorum: float = 2.0
    pseudo_weight: float = 1.0
    pseudo_rate: float = 0.5
    inside: bool = False
    through: bool = static(True)

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        constants = super().prepare(views, run)
        return constants | {"offsets": np.zeros_like(constants["offsets"])}

    def refined(self, base_logits: Array, votes: Array) -> tuple[Array, Array]:
        """The votes boost the auxiliary network's probability, and that network learns from the candidates alone."""
        base = jax.lax.stop_gradient(jax.nn.sigmoid(base_logits))
        boosted = voting.refine_confidence(base, votes, boost=self.boost, quorum=self.quorum, additive=self.additive)
        return boosted, base_logits


def _without_prior(constants: Any) -> Any:
    return constants | {"prior": jnp.zeros_like(constants["prior"])}
