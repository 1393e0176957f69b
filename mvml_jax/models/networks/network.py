"""The base of every network: it supplies a Flax module and a loss, and gets `fit` from the one loop."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from mvml_jax.data.batch import Batch
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.jobs import runtime
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.common import finished, fit_constants, scaled_inputs
from mvml_jax.models.fallback import fall_back
from mvml_jax.models.networks import initial
from mvml_jax.training.inputs import Inputs, Targets
from mvml_jax.training.steps import scalers


class Network(Method):
    """A method trained by AdamW, with a warm-up and a cosine decay. Implement `module`, `logits` and `loss`.

    Attributes:
        hidden: The width of hidden layers. 0 takes it from the data: the power of two from 64 to 512 that is
            nearest to a twelfth of the rows or to half of the features, whichever is more.
        embedding: The width of embeddings. 0 takes `hidden`.
        batch_size: The most rows in a batch.
        epochs: The length of the schedule.
        patience: Stop after this many epochs with no better validation score; 0 never stops early.
        learning_rate: The schedule's peak. 0 takes 0.002 x 512 / `hidden`, and 0.016 at most.
        weight_decay: AdamW's decay.
        dropout: The dropout rate in hidden layers.
        averaging: The decay, for each epoch, of the weights' running mean, which is what is validated and kept.
    """

    hidden: int = static(0)
    embedding: int = static(0)
    batch_size: int = static(128)
    epochs: int = static(40)
    patience: int = static(10)
    learning_rate: float = 0.0
    weight_decay: float = 0.3
    dropout: float = 0.6
    averaging: float = 0.7

    @property
    def pure(self) -> bool:
        return True

    @property
    def peak_rate(self) -> Array:
        """The learning rate in force. A narrow layer needs larger steps to move its output as far."""
        return jax.numpy.where(self.learning_rate > 0, self.learning_rate, 0.002 * 512 / max(self.hidden, 64))

    def module(self, constants: Any) -> nn.Module:
        """The Flax module. Called on `Inputs`, it must touch all of its parameters."""
        raise NotImplementedError

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Float[Array, "rows labels"]:
        """The logits for prediction."""
        raise NotImplementedError

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], dict[str, Float[Array, ""]]]:
        """A batch's loss, and its named parts for the log."""
        raise NotImplementedError

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        """A run's constants, from its training rows: the scalers and the logit of each label's rate.

        Their shapes must not depend on the split.
        """
        return fit_constants(views, run.split)

    def refresh(self, weights: Any, constants: Any, epoch: Array) -> Any:
        """The constants for the coming steps, for a network that derives some from its weights. It is traced."""
        return constants

    def optimiser(self, learning_rate: Array) -> optax.GradientTransformation:
        """The optax optimiser for a step, given that step's rate on the schedule. By default AdamW."""
        return optax.adamw(learning_rate, weight_decay=self.weight_decay)

    def layout(self, constants: Any) -> Any:
        """The shapes of the weights."""
        views = tuple(np.zeros((2, len(scaler["mean"])), np.float32) for scaler in scalers(constants))
        inputs = Inputs(views, np.ones((len(views), 2), bool), np.ones((2, len(views)), bool))
        return initial.layout(self.module(constants), inputs)

    def init(self, layout: Any, generator: np.random.Generator) -> Any:
        """First weights, from the module's own initialisers. Our layers' are drawn on the host, with no compiling."""
        return initial.draw(layout, generator)

    def check(self) -> None:
        for field in dataclasses.fields(self):
            if isinstance(value := getattr(self, field.name), int | float) and value < 0:
                raise InputError(f"The setting {field.name} is {value}; it cannot be negative.")
        self.require_positive("batch_size", "epochs")
        self.require_shares("dropout", "averaging")

    def require_positive(self, *names: str) -> None:
        """Raise InputError unless these settings are above 0."""
        for name in names:
            if not getattr(self, name) > 0:
                raise InputError(f"The setting {name} is {getattr(self, name)}; it must be above 0.")

    def require_shares(self, *names: str) -> None:
        """Raise InputError unless these settings are below 1."""
        for name in names:
            if not getattr(self, name) < 1:
                raise InputError(f"The setting {name} is {getattr(self, name)}; it must be from 0 to below 1.")

    def sized(self, views: Views) -> Self:
        """This network with the widths that it leaves to the data filled in."""
        wanted = max(views[0].shape[0] / 12, sum(view.shape[1] for view in views) / 2)
        hidden = self.hidden or 2 ** int(np.clip(np.round(np.log2(wanted)), 6, 9))
        return self.replace(hidden=hidden, embedding=self.embedding or hidden)

    def fit(self, views: Views, runs: Sequence[Run]) -> Iterator[Fitted]:
        from mvml_jax.training import loop

        network = self.sized(views)
        widths = np.array([network.hidden, network.embedding], np.int32)
        for trained in loop.train(network, views, runs):
            run, curve = trained.run, trained.curve
            if trained.failed:
                failure = f"Training diverged in epoch {len(curve)}. Lower learning_rate."
                yield Fitted(run, None, failure=failure, curve=curve)
                continue
            constants = {name: trained.constants[name] for name in self.kept_constants(trained.constants)}
            state = jax.device_put({"weights": trained.weights, "constants": constants, "widths": widths})
            yield finished(self.replace(**run.setting), views, run, state, curve=curve)

    def compile_ahead(self, views: Views, runs: Sequence[Run]) -> None:
        """Start compiling what `fit` will need for these runs."""
        from mvml_jax.training import loop

        loop.compile_ahead(self.sized(views), views, runs)

    def kept_constants(self, constants: Any) -> list[str]:
        """The names of the constants that `logits` needs."""
        return list(constants)

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        hidden, embedding = np.asarray(state["widths"]).tolist()
        network, batch = self.replace(hidden=hidden, embedding=embedding), jax.device_put(batch)
        return fall_back(state, batch, _probabilities(network, state["weights"], state["constants"], batch))


@runtime.sparing_jit
def _probabilities(network: Network, weights: Any, constants: Any, batch: Batch) -> Array:
    """Full precision, so that a model gives the same scores on every device. With no view, the labels' rates."""
    inputs = scaled_inputs(constants, batch)
    with jax.default_matmul_precision("highest"):
        logits = network.logits(weights, constants, inputs)
    return jax.nn.sigmoid(jax.numpy.where(batch.present.any(axis=1, keepdims=True), logits, constants["prior"]))
