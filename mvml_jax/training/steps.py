"""The compiled parts of the loop, written for one run: start, a chunk of steps, and the review of an epoch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from mvml_jax import losses, metrics
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.training.feed import Block
from mvml_jax.training.inputs import Inputs, Targets

_WARM_UP_SHARE = 0.05
# The validation loss settles what the metric cannot, as average precision with one label.
_LOSS_WEIGHT = 0.01
_THRESHOLDS = np.linspace(0.05, 0.95, 19, dtype=np.float32)


class Trainable(Protocol):
    """What the loop needs of a network; `mvml_jax.Network` documents it."""

    @property
    def batch_size(self) -> int: ...
    @property
    def epochs(self) -> int: ...
    @property
    def patience(self) -> int: ...
    @property
    def peak_rate(self) -> Array: ...
    @property
    def averaging(self) -> float: ...
    def replace(self, **settings: Any) -> Any: ...
    def optimiser(self, learning_rate: Array) -> optax.GradientTransformation: ...
    def refresh(self, weights: Any, constants: Any, epoch: Array) -> Any: ...
    def prepare(self, views: Views, run: Run) -> dict[str, Any]: ...
    def layout(self, constants: Any) -> Any: ...
    def init(self, layout: Any, generator: np.random.Generator) -> Any: ...
    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array: ...
    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]: ...


@struct.dataclass
class Context:
    """What stays fixed during a run: the network with its setting, its constants, its key's data and its metric."""

    network: Any
    constants: Any
    key: Any
    metric: str = struct.field(pytree_node=False)


@struct.dataclass
class State:
    """What a run carries from chunk to chunk, and all that a checkpoint needs."""

    weights: Any
    optimiser: Any
    average: Any
    best: Any
    step: Any
    epoch: Any
    best_epoch: Any
    best_score: Any
    stopped: Any
    failed: Any


def scalers(constants: Any) -> list[Any]:
    """The scalers among a run's constants, in the order of the views."""
    return [constants["scalers"][str(index)] for index in range(len(constants["scalers"]))]


def start(weights: Any, context: Context) -> State:
    """The state before the first step."""
    zero, no = jnp.zeros((), jnp.int32), jnp.zeros((), bool)
    optimiser = context.network.optimiser(context.network.peak_rate).init(weights)
    return State(weights, optimiser, weights, weights, zero, zero, zero, jnp.float32(-jnp.inf), no, no)


def advance(
    state: State, context: Context, chunk: Block, resident: Sequence[Array] | None, *, total_steps: int
) -> tuple[State, dict[str, Array]]:
    """One step of the optimiser for each batch of the chunk. Returns the mean of the loss and of each of its parts."""
    network = context.network
    constants = network.refresh(state.weights, context.constants, state.epoch)
    steps = state.step + jnp.arange(len(chunk.codes))
    warm_up = max(1, int(_WARM_UP_SHARE * total_steps))
    rates = network.peak_rate * optax.warmup_cosine_decay_schedule(0, 1, warm_up, total_steps + 2)(steps + 1)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.wrap_key_data(context.key, impl="threefry2x32"), steps)

    def step(carry: tuple[Any, Any], given: tuple[Block, Array, PRNGKeyArray]) -> tuple[tuple[Any, Any], Any]:
        (weights, optimiser), (block, rate, key) = carry, given
        inputs, targets = block.opened(resident, scalers(context.constants))
        with_gradient = jax.value_and_grad(network.loss, has_aux=True)
        (loss, parts), gradient = with_gradient(weights, constants, inputs, targets, key)
        updates, optimiser = network.optimiser(rate).update(gradient, optimiser, weights)
        return (optax.apply_updates(weights, updates), optimiser), {"loss": loss, **parts}

    (weights, optimiser), parts = jax.lax.scan(step, (state.weights, state.optimiser), (chunk, rates, keys))
    parts = jax.tree.map(jnp.mean, parts)
    failed = state.failed | (~state.stopped & ~jnp.isfinite(parts["loss"]))
    return dataclasses.replace(state, weights=weights, optimiser=optimiser, step=steps[-1] + 1, failed=failed), parts


def review(
    state: State, context: Context, validation: Block, resident: Sequence[Array] | None
) -> tuple[State, dict[str, Array]]:
    """End an epoch: average the weights, validate them, keep the best and decide whether to stop.

    A stopped run may go on stepping beside its neighbours, but its best weights and its flags are final.
    """
    network = context.network
    decay = jnp.minimum(network.averaging, state.epoch / (state.epoch + 3))
    average = optax.incremental_update(state.weights, state.average, 1 - decay)
    inputs, targets = validation.opened(resident, scalers(context.constants))
    logits = network.logits(average, context.constants, inputs)
    figure = _validation_figure(context.metric, logits, targets)
    loss = losses.cross_entropy(logits, targets.labels, where=targets.known, batch_rows=inputs.count)
    # With no validation row every score is 0, so the last epoch is kept.
    score = jnp.nan_to_num(-figure if context.metric in metrics.LOWER_IS_BETTER else figure) - _LOSS_WEIGHT * loss

    active = ~state.stopped
    failed = state.failed | (active & ~jnp.isfinite(logits).all())
    improved = active & ~failed & (score >= state.best_score)
    epoch = state.epoch + active
    best_epoch = jnp.where(improved, epoch, state.best_epoch)
    stale = (network.patience > 0) & (epoch - best_epoch >= network.patience)
    state = dataclasses.replace(
        state,
        average=average,
        best=jax.tree.map(lambda new, old: jnp.where(improved, new, old), average, state.best),
        epoch=epoch,
        best_epoch=best_epoch,
        best_score=jnp.where(improved, score, state.best_score),
        stopped=state.stopped | failed | stale | (epoch >= network.epochs),
        failed=failed,
    )
    return state, {f"validation_{context.metric}": figure, "validation_loss": loss}


def _validation_figure(metric: str, logits: Array, targets: Targets) -> Array:
    """F1 is taken at its best threshold, since the threshold is also chosen on these rows, after training."""
    scores = logits if metric in metrics.OF_RANKS else jax.nn.sigmoid(logits)
    measure = functools.partial(metrics.BY_NAME[metric], scores, targets.labels, where=targets.known)
    if metric in metrics.AT_THRESHOLDS:
        return jnp.nanmax(jax.lax.map(lambda threshold: measure(threshold=threshold), _THRESHOLDS))
    return measure()
