"""SCSD (ICLR 2026): one codebook for all views, and view heads that learn from their fused prediction."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from mvml_jax import losses
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.gating import straight_through
from mvml_jax.models.base import static
from mvml_jax.models.networks.layers import Linear, dropped
from mvml_jax.models.networks.published import Published, in_rows, known_entropy
from mvml_jax.training.inputs import Inputs, Targets

_PIECE = 4
_PIECES_AT_ONCE = 512
_CODE_DECAY, _RUNNING_DECAY = 0.99, 0.9
_LARGEST_GRADIENT = 0.01
# Running values live among the weights, so that the loop saves and selects them too. See `_follow`.
_RUNNING = ("running_mean", "running_variance", "running_codes", "running_distances")


class Outputs(NamedTuple):
    """What SCSD computes from a batch."""

    logits: Float[Array, "rows labels"]
    view_logits: Float[Array, "views slots labels"]
    commitment: Float[Array, ""]
    rebuilt: list[Float[Array, "views slots _width"]]


def _follow(module: nn.Module, name: str, value: Array, decay: float) -> None:
    """Record a term whose gradient, taken as a whole step, moves the running value `name` towards `value`."""
    old: Array = module.get_variable("params", name)
    module.sow("moves", name, (1 - decay) * jnp.vdot(old, jax.lax.stop_gradient(old - value)))


def _running(module: nn.Module, name: str, shape: tuple[int, ...]) -> Array:
    return jax.lax.stop_gradient(module.param(name, nn.initializers.zeros, shape))


def _unit(values: Array) -> Array:
    return values * jax.lax.rsqrt(jnp.square(values).sum(axis=-1, keepdims=True) + 1e-24)


class BatchNorm(nn.Module):
    """Batch norm over the used slots. Only one that `predicts` keeps running moments."""

    predicts: bool

    @nn.compact
    def __call__(self, values: Float[Array, "*views slots width"], used: Array, training: bool) -> Array:
        width, count = values.shape[-1], jnp.maximum(used.sum(axis=-1), 1)[..., None, None]
        mean = jnp.where(used[..., None], values, 0).sum(axis=-2, keepdims=True) / count
        variance = jnp.where(used[..., None], (values - mean) ** 2, 0).sum(axis=-2, keepdims=True) / count
        if self.predicts:
            running = _running(self, "running_mean", (1, width)), _running(self, "running_variance", (1, width))
            if training:
                unbiased = variance * count / jnp.maximum(count - 1, 1)
                for name, old, new in zip(_RUNNING, running, (mean, unbiased), strict=False):
                    _follow(self, name, jnp.where(count > 1, new, old), _RUNNING_DECAY)
            else:
                mean, variance = running
        scale = self.param("scale", nn.initializers.ones, (width,))
        bias = self.param("bias", nn.initializers.zeros, (width,))
        return (values - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + bias


class Tower(nn.Module):
    """An encoder or a decoder: dense layers, with batch norm and GELU between them."""

    widths: tuple[int, ...]
    predicts: bool

    @nn.compact
    def __call__(self, values: Array, used: Array, training: bool, dropout: ArrayLike | None) -> Array:
        for at, width in enumerate(self.widths[:-1]):
            values = nn.Dense(width, use_bias=False, name=f"layer{at}")(values)
            values = BatchNorm(self.predicts, name=f"norm{at}")(values, used, training)
            values = dropped(self, nn.gelu(values, approximate=False), dropout)
        return nn.Dense(self.widths[-1], name="output")(values)


def label_structure(scores: Float[ArrayLike, "rows labels"]) -> Float[Array, "labels labels"]:
    """How often each label comes with each other one, made symmetric, with rows that sum to 1."""
    scores = jnp.asarray(scores, jnp.float32)
    joint = scores.T @ scores
    given = jnp.where(jnp.eye(len(joint), dtype=bool), 0, joint / (joint.diagonal()[:, None] + 1e-9))
    mutual = (given + given.T) / 2
    return mutual / (mutual.sum(axis=1, keepdims=True) + 1e-9)


class SCSDModule(nn.Module):
    """The encoders, the codebook, the heads and the decoders. Given the labels' `structure`, it is in training."""

    hidden: int
    pieces: int
    codes: int
    labels: int

    @nn.compact
    def __call__(
        self, inputs: Inputs, temperature: ArrayLike = 1.0, structure: Any = None, dropout: ArrayLike | None = None
    ) -> Outputs:
        training, widths = structure is not None, (4 * self.hidden, 2 * self.hidden, self.hidden)
        encoded = [
            Tower((*widths, self.pieces * _PIECE), True, name=f"encoder{at}")(view, inputs.used[at], training, dropout)
            for at, view in enumerate(inputs.views)
        ]
        coded, commitment = self._quantised(jnp.stack(encoded), inputs.used, training)
        view_logits = Linear(self.labels, name="heads")(coded)

        distances = _running(self, "running_distances", (len(encoded),))
        if training:
            gaps = jax.vmap(label_structure)(nn.sigmoid(view_logits) * inputs.used[..., None]) - structure
            distances = jnp.where(inputs.used.any(axis=1), jnp.sqrt((gaps**2).sum(axis=(1, 2)) + 1e-12), distances)
            _follow(self, "running_distances", distances, _RUNNING_DECAY)
        # The logit of the weighted mean probability. The softmax's divisor cancels.
        weights = jnp.where(inputs.present, -distances / temperature, -1e9)[..., None]
        by_row = inputs.unpack(view_logits)
        true, false = (nn.logsumexp(weights + nn.log_sigmoid(side), axis=1) for side in (by_row, -by_row))
        rebuilt = [
            Tower((*widths[::-1], view.shape[1]), False, name=f"decoder{at}")(coded, inputs.used, training, dropout)
            for at, view in enumerate(inputs.views)
        ]
        return Outputs(true - false, view_logits, commitment, rebuilt)

    def _quantised(self, encoded: Array, used: Bool[Array, "views slots"], training: bool) -> tuple[Array, Array]:
        """Each piece's nearest code, and the pieces' mean squared difference from their codes."""
        codes = _unit(_running(self, "running_codes", (self.codes, _PIECE)))
        pieces, real = _unit(encoded.reshape(-1, _PIECE)), jnp.repeat(used.ravel(), self.pieces)[:, None]
        fixed = jax.lax.stop_gradient(pieces)
        nearest = jax.lax.map(lambda piece: (codes @ piece).argmax(), fixed, batch_size=_PIECES_AT_ONCE)
        if training:
            sums = jax.ops.segment_sum(jnp.where(real, fixed, 0), nearest, self.codes)
            means = jnp.where(sums.any(axis=1, keepdims=True), _unit(sums), codes)
            _follow(self, "running_codes", _unit(_CODE_DECAY * codes + (1 - _CODE_DECAY) * means), decay=0)
        error = jnp.where(real, (pieces - codes[nearest]) ** 2, 0).sum() / jnp.maximum(_PIECE * real.sum(), 1)
        return straight_through(codes[nearest], pieces).reshape(encoded.shape), error


class SCSD(Published):
    """A baseline for missing views and missing labels. The authors' `hidden` and `embedding` are 512.

    Attributes:
        codes: The size of the codebook.
        alpha: The weight of the reconstruction of every view from every view.
        imitation: The share of each view head's loss that comes from the fused prediction (the authors' lambda).
        temperature: Divides the views' distances from the labels' structure, before the softmax that weights them.
    """

    training_only: ClassVar[tuple[str, ...]] = ("structure",)
    epochs: int = static(500)
    learning_rate: float = 1e-3
    weight_decay: float = 1e-3
    codes: int = static(2048)
    alpha: float = 0.1
    imitation: float = 0.1
    temperature: float = 5.0

    def check(self) -> None:
        super().check()
        self.require_positive("codes", "temperature")
        self.require_shares("imitation")

    def cost(self, rows: int, widths: list[int], labels: int) -> tuple[float, float]:
        views, weights = len(widths), 8 * self.hidden * (sum(widths) + 3 * len(widths) * self.hidden)
        each_row = views * (4 * sum(widths) + 40 * views * self.hidden)
        return 7 * weights + min(rows, self.batch_size) * each_row + 8 * views * labels**2, 0

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        structure = np.asarray(label_structure(run.split.labels[run.split.train]))
        return super().prepare(views, run) | {"structure": structure}

    def module(self, constants: Any) -> nn.Module:
        return SCSDModule(self.hidden, -(-self.embedding // _PIECE), self.codes, len(constants["prior"]))

    def init(self, layout: Any, generator: np.random.Generator) -> Any:
        def first(path: Any, leaf: np.ndarray) -> np.ndarray:
            if path[-1].key == "running_codes":
                return generator.standard_normal(leaf.shape, np.float32)
            return np.full_like(leaf, path[-1].key == "running_variance") if path[-1].key in _RUNNING else leaf

        return jax.tree.map_with_path(first, super().init(layout, generator))

    def optimiser(self, learning_rate: Array) -> optax.GradientTransformation:
        adamw = optax.adamw(self.peak_rate, weight_decay=self.weight_decay)
        return optax.partition(
            {"learned": optax.chain(optax.clip_by_global_norm(_LARGEST_GRADIENT), adamw), "running": optax.sgd(1.0)},
            lambda tree: jax.tree.map_with_path(lambda at, _: "running" if at[-1].key in _RUNNING else "learned", tree),
        )

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        outputs: Any = self.module(constants).apply({"params": weights}, inputs, self.temperature)
        return outputs.logits

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        arguments = {"params": weights}, inputs, self.temperature, constants["structure"], self.dropout
        outputs, moves = self.module(constants).apply(*arguments, rngs={"dropout": key}, mutable="moves")
        teacher = inputs.pack(jax.lax.stop_gradient(nn.sigmoid(outputs.logits)))

        def imitation(logits: Array, teacher: Array, used: Array) -> Array:
            rows = jnp.maximum(used.sum(), 1)
            return logits.shape[1] * losses.cross_entropy(logits, teacher, where=used[:, None], batch_rows=rows)

        has_view = inputs.pack(inputs.present)
        pairs = zip(outputs.rebuilt, in_rows(inputs), strict=True)
        errors = jnp.stack([jnp.square(rebuilt - inputs.pack(view)).mean(axis=-1) for rebuilt, view in pairs], axis=-1)
        shares = has_view / jnp.maximum(has_view.sum(axis=-1, keepdims=True), 1)
        own_labels = inputs.pack(targets.labels), inputs.pack(targets.known)
        parts = {
            "classification": known_entropy(outputs.logits, targets.labels, targets.known),
            "view_classification": jax.vmap(known_entropy)(outputs.view_logits, *own_labels).sum(),
            "imitation": jax.vmap(imitation)(outputs.view_logits, teacher, inputs.used).sum(),
            "commitment": outputs.commitment,
            "reconstruction": (shares * errors).sum() / inputs.count,
        }
        heads = (1 - self.imitation) * parts["view_classification"] + self.imitation * parts["imitation"]
        total = parts["classification"] + heads + parts["commitment"] + self.alpha * parts["reconstruction"]
        return total + straight_through(0, optax.tree.sum(moves)), parts
