"""The combiner: a small network from the evidence about one entry to its probability."""

import functools
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mvml_jax.jobs import runtime
from mvml_jax.models.arrays import in_blocks
from mvml_jax.models.auto.task import Evidence
from mvml_jax.noise.annotations import Annotations

Combiner: TypeAlias = dict[str, Any]

_HIDDEN = 32
_BATCH, _BATCHES, _STEPS = 512, 256, 768
_LEARNING_RATE = 0.015
_DECAY = 300.0
_PENALTY = 4.0
_OWN_PENALTY = 1500.0


class CombinerModule(nn.Module):
    """A logistic regression on the clues with weights that each label may adjust, plus two hidden layers."""

    labels: int

    @nn.compact
    def __call__(
        self, clues: Float[Array, "*entries clues"], label: Int[Array, "*entries"]
    ) -> Float[Array, "*entries"]:
        dense = functools.partial(nn.Dense, precision="highest")
        hidden = nn.silu(dense(_HIDDEN, name="second")(nn.silu(dense(_HIDDEN, name="first")(clues))))
        shared = dense(1, use_bias=False, name="last")(hidden) + dense(1, name="direct")(clues)
        own = nn.Embed(self.labels, clues.shape[-1] + 1, name="own")(label)
        return shared[..., 0] + (own[..., :-1] * clues).sum(axis=-1) + own[..., -1]


def fit_combiner(
    evidence: Evidence,
    rough: Float[np.ndarray, "rows labels"],
    given: Annotations,
    generator: np.random.Generator,
    weights: Float[np.ndarray, " rows"] | None = None,
) -> Combiner:
    """Maximise the likelihood of the given entries under their noise model.

    Positives, and entries with a high `rough` probability, are drawn more often and weighted less, as nearly all
    entries are easy negatives. The less data there is, the more the network is penalised, until little but one
    logistic regression for all labels is left.
    """
    counted = given.known * (1.0 if weights is None else weights[:, None])
    rate = (counted.sum(where=given.labels) + 0.5) / (counted.sum() + 1)
    chance = np.where(given.labels, 1, np.clip(rough, 0, 1) + rate)
    cumulative = np.cumsum(chance * (counted if counted.any() else 1), dtype=np.float64)
    draws = (np.arange(_BATCH * _BATCHES) + 0.5) / (_BATCH * _BATCHES)
    drawn = generator.permutation(np.searchsorted(cumulative, draws * cumulative[-1])).reshape(_BATCHES, _BATCH)
    entries = np.unravel_index(drawn, rough.shape)
    clues = {
        name: np.broadcast_to(values, rough.shape)[entries].astype(np.float32) for name, values in evidence.items()
    }
    importance = 1 / chance[entries]
    likelihoods = [likelihood[entries] for likelihood in given.likelihoods()]
    limits = {name: _limits(values) for name, values in clues.items()}
    sample = _standardised(limits, clues, np), entries[1].astype(np.int32), *likelihoods, importance / importance.mean()
    decay = _DECAY / (min(given.labels.sum(), (given.known & ~given.labels).sum()) + 50)
    start = _initial(len(clues), rough.shape[1], rate, generator)
    scale = np.array([_PENALTY, _OWN_PENALTY], np.float32) / np.float32(given.known.sum() + 1)
    return {"limits": limits, "weights": _train(start, sample, np.float32(decay), scale)}


@runtime.sparing_jit
def combine(combiner: Combiner, evidence: Evidence) -> Float[Array, "rows labels"]:
    """The probability that each entry is true. Clues that the combiner did not learn from are ignored."""
    clues, labels = _standardised(combiner["limits"], evidence, jnp), len(combiner["weights"]["own"]["embedding"])
    logits: Any = CombinerModule(labels).apply({"params": combiner["weights"]}, clues, jnp.arange(labels))
    return jax.nn.sigmoid(logits)


def combine_all(combiner: Combiner, evidence: Evidence, rows: Any = slice(None)) -> Float[np.ndarray, "rows labels"]:
    """`combine` for any number of the evidence's rows, on the host."""
    count, labels = np.broadcast_shapes(*(values.shape for values in evidence.values()))
    clues = {name: np.broadcast_to(values, (count, labels)) for name, values in evidence.items()}
    rows = np.arange(count)[rows]
    compiled = functools.partial(combine, jax.device_put(combiner))
    return in_blocks(
        compiled, len(rows), lambda at: {name: values[rows[at]] for name, values in clues.items()}, 1 + 2**13 // labels
    )


def stretched(scores: Any, xp: Any = np) -> Any:
    """Ridge scores on a scale that is linear near zero, where they are noise, and logarithmic beyond."""
    return xp.arcsinh(scores * 50)


def _limits(values: np.ndarray) -> np.ndarray:
    """A clue's mean, the inverse of its deviation, and its least and greatest values."""
    deviation = values.std(dtype=np.float64)
    factor = 1 / deviation if deviation > 1e-4 else 0
    return np.array([values.mean(dtype=np.float64), factor, values.min(), values.max()], np.float32)


def _standardised(limits: dict[str, Any], evidence: Evidence, xp: Any) -> Any:
    """The clues in the order of their names, along a last axis."""
    clues = []
    for name, (mean, factor, low, high) in sorted(limits.items()):
        # A little room beyond the range seen keeps extreme entries in order without letting them run away.
        room = 0.25 * (high - low)
        clues.append((xp.clip(evidence[name], low - room, high + room) - mean) * factor)
    return xp.stack(xp.broadcast_arrays(*clues), axis=-1)


def _initial(clues: int, labels: int, rate: float, generator: np.random.Generator) -> dict[str, Any]:
    """First weights that give every entry the mean rate. They are drawn on the host, which needs no compiling."""
    weights = {
        name: {"kernel": generator.standard_normal((width, _HIDDEN)) / np.sqrt(width), "bias": np.zeros(_HIDDEN)}
        for name, width in [("first", clues), ("second", _HIDDEN)]
    }
    weights |= {
        "last": {"kernel": np.zeros((_HIDDEN, 1))},
        "direct": {"kernel": np.zeros((clues, 1)), "bias": np.log([rate / (1 - rate)])},
        "own": {"embedding": np.zeros((labels, clues + 1))},
    }
    return jax.tree.map(lambda values: values.astype(np.float32), weights)


@functools.partial(runtime.sparing_jit, effort="less")
def _train(weights: Any, sample: tuple[Array, ...], decay: Array, penalties: Array) -> Any:
    import optax

    module = CombinerModule(len(weights["own"]["embedding"]))
    decayed = {name: {part: part == "kernel" and name != "direct" for part in own} for name, own in weights.items()}
    optimiser = optax.adamw(optax.linear_schedule(_LEARNING_RATE, 0, _STEPS), weight_decay=decay, mask=decayed)

    def loss(weights: Any, clues: Array, label: Array, if_true: Array, if_false: Array, importance: Array) -> Array:
        logits: Any = module.apply({"params": weights}, clues, label)
        surprise = jax.nn.softplus(logits) - jnp.logaddexp(logits + jnp.log(if_true + 1e-30), jnp.log(if_false + 1e-30))
        squares = [sum(jnp.square(own["kernel"]).sum() for own in weights.values() if "kernel" in own)]
        squares.append(jnp.square(weights["own"]["embedding"]).sum())
        return (surprise * importance).mean() + penalties @ jnp.stack(squares) / 2

    def step(carry: Any, index: Array) -> tuple[Any, None]:
        weights, moments = carry
        gradient = jax.grad(loss)(weights, *(array[index % _BATCHES] for array in sample))
        updates, moments = optimiser.update(gradient, moments, weights)
        return (optax.apply_updates(weights, updates), moments), None

    return jax.lax.scan(step, (weights, optimiser.init(weights)), jnp.arange(_STEPS))[0][0]
