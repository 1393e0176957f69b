"""The head: a network from all of a row's first-stage scores to all of its labels."""

import functools
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax import products
from mvml_jax.data.views import DEVICE_VALUES, capacity, padded
from mvml_jax.jobs import runtime
from mvml_jax.models.arrays import product, unit_length

Head: TypeAlias = dict[str, Any]

_BATCH = 256
_LEARNING_RATE = 3e-3
_DROPOUT, _INPUT_DROPOUT = 0.5, 0.15
_MASKS = 1024
_MOST_STEPS = 1000
_EPOCHS = 30
_MEMORY_EPOCHS = 11


class HeadModule(nn.Module):
    """One hidden layer. In training, `masks` are the dropout of its inputs and units, and products may be rounded."""

    hidden: int

    @nn.compact
    def __call__(self, scores: Float[Array, "rows labels"], masks: Any = None) -> Float[Array, "rows labels"]:
        times, masks = (product, (1, 1)) if masks is None else (products.product, masks)
        dense = functools.partial(nn.Dense, dot_general=lambda left, right, *_, **__: times(left, right))
        inputs = unit_length(scores) * np.sqrt(scores.shape[1]) * masks[0]
        return dense(scores.shape[1], name="last")(nn.relu(dense(self.hidden, name="first")(inputs)) * masks[1])


def fit_head(
    scores: Float[np.ndarray, "rows bundles labels"],
    targets: Float[np.ndarray, "rows labels"],
    rows: np.ndarray,
    weights: Float[np.ndarray, " rows"],
    generator: np.random.Generator,
) -> Head:
    """Train on some rows of each bundle's held-out scores. Random weights teach it to do without any bundle."""
    room = min(len(scores), max(_BATCH, 2 * DEVICE_VALUES // scores[0].size))
    rows, labels = generator.permutation(rows)[:room], targets.shape[1]
    hidden = int(np.clip(2 * labels, 64, 512))
    rates = (targets[rows].sum(axis=0) + 0.5) / (len(rows) + 1)
    # First weights and masks are drawn on the host, which needs no compiling. One table of masks serves all steps.
    first = generator.standard_normal((labels, hidden), np.float32) / np.float32(np.sqrt(labels))
    last, biases = np.zeros((hidden, labels), np.float32), np.zeros(hidden, np.float32)
    head = {
        "weights": {"first": {"kernel": first, "bias": biases}, "last": {"kernel": last, "bias": last[0]}},
        "prior": np.log(rates / (1 - rates)).astype(np.float32),
    }
    masks: list[Any] = [
        (generator.random((_MASKS + _BATCH, width), np.float32) >= rate) / np.float32(1 - rate)
        for width, rate in [(labels, _INPUT_DROPOUT), (hidden, _DROPOUT)]
    ]
    masks.append(generator.standard_exponential((_MASKS + _BATCH, scores.shape[1]), np.float32))
    steps_an_epoch, draws = len(rows) / _BATCH, _MOST_STEPS * _BATCH
    shares = np.diff(np.round(np.cumsum([0, *weights[rows]], dtype=float) / weights[rows].sum(dtype=float) * draws))
    return _train(
        head,
        (padded(scores[rows], capacity(room)), padded(targets[rows], capacity(room)), *masks),
        generator.permutation(np.repeat(np.arange(len(rows), dtype=np.int32), shares.astype(int))).reshape(-1, _BATCH),
        int(np.clip(_EPOCHS * steps_an_epoch, 120, _MOST_STEPS)),
        min(1 / (_MEMORY_EPOCHS * steps_an_epoch * _LEARNING_RATE), 4.0),
    )


def head_logits(head: Head, scores: Float[Array, "rows labels"], masks: Any = None) -> Float[Array, "rows labels"]:
    """The logits for fused, centred scores."""
    module = HeadModule(len(head["weights"]["first"]["bias"]))
    return head["prior"] + module.apply({"params": head["weights"]}, scores, masks)


@functools.partial(runtime.sparing_jit, effort="less")
def _train(head: Head, data: tuple[Array, ...], batches: Array, steps: int, decay: float) -> Head:
    import optax

    scores, targets, *tables = data
    optimiser = optax.adamw(
        lambda step: _LEARNING_RATE * jnp.minimum((step + 1) / 15, 1) * (1 - step / steps), weight_decay=decay
    )

    def loss(weights: Any, index: int) -> Array:
        batch = batches[index]
        first, second, shares = (jax.lax.dynamic_slice_in_dim(table, index * 389 % _MASKS, _BATCH) for table in tables)
        fused = (scores[batch] * shares[..., None]).sum(axis=1)
        logits = head_logits(head | {"weights": weights}, fused, (first, second))
        return (jax.nn.softplus(logits) - logits * targets[batch]).sum() / _BATCH

    def step(index: int, carry: Any) -> Any:
        weights, moments = carry
        updates, moments = optimiser.update(jax.grad(loss)(weights, index), moments, weights)
        return optax.apply_updates(weights, updates), moments

    with products.rounding():
        weights, _ = jax.lax.fori_loop(0, steps, step, (head["weights"], optimiser.init(head["weights"])))
    return head | {"weights": weights}
