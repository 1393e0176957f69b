"""The base of the networks that are trained as their authors train them, without our schedule and regularisation."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mvml_jax import losses
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views
from mvml_jax.models.base import Fitted, static
from mvml_jax.models.limits import refusal
from mvml_jax.models.networks.network import Network
from mvml_jax.training import placement
from mvml_jax.training.inputs import Inputs


class Published(Network):
    """By default SGD with a momentum of 0.9 and a constant rate. The best validation epoch is kept."""

    training_only: ClassVar[tuple[str, ...]] = ()
    """The constants that a model does not keep."""

    patience: int = static(20)
    weight_decay: float = 0.0
    dropout: float = 0.0
    averaging: float = 0.0

    def optimiser(self, learning_rate: Array) -> optax.GradientTransformation:
        return optax.chain(optax.add_decayed_weights(self.weight_decay), optax.sgd(self.peak_rate, momentum=0.9))

    def layout(self, constants: Any) -> Any:
        """Bare shapes, so that all first weights are drawn on the host, within PyTorch's usual bounds."""
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), super().layout(constants))

    def cost(self, rows: int, widths: list[int], labels: int) -> tuple[float, float]:
        """Roughly, the numbers that a run holds on its device, and the multiplications of `prepare`."""
        return 0, 0

    def finish(self, fitted: Fitted, views: Views) -> Fitted:
        """A trained run, with whatever the method does after the loop."""
        return fitted

    def kept_constants(self, constants: Any) -> list[str]:
        return [name for name in super().kept_constants(constants) if name not in self.training_only]

    def fit(self, views: Views, runs: Sequence[Run]) -> Iterator[Fitted]:
        if not runs:
            return
        rows, labels = runs[0].split.labels.shape
        values, products = self.sized(views).cost(rows, [view.shape[1] for view in views], labels)
        if failure := refusal(4 * values, products, room=placement.device_memory()):
            yield from (Fitted(run, None, failure=failure) for run in runs)
            return
        for fitted in super().fit(views, runs):
            yield fitted if fitted.failure else self.finish(fitted, views)


def in_rows(inputs: Inputs) -> list[Float[Array, "rows _width"]]:
    """Each view in the order of the batch's rows, with zeros where it is missing."""
    if inputs.slots is None:
        return list(inputs.views)
    routes = zip(inputs.views, inputs.slots, inputs.present.T, strict=True)
    return [jnp.where(has_view[:, None], view[slots], 0) for view, slots, has_view in routes]


def joined(inputs: Inputs | Array) -> Float[Array, "rows features"]:
    """A batch's views side by side. A matrix already is."""
    return jnp.hstack(in_rows(inputs)) if isinstance(inputs, Inputs) else inputs


def weighed_rows(split: Split) -> np.ndarray:
    """The training rows whose weight is above 0."""
    return split.train[split.weights_of(split.train) > 0]


def known_entropy(logits: Array, labels: Array, known: Array) -> Float[Array, ""]:
    """Cross-entropy as a mean over the known entries."""
    return losses.cross_entropy(logits, labels, where=known, batch_rows=jnp.maximum(known.sum(), 1) / known.shape[-1])
