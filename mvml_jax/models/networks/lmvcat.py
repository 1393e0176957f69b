"""LMVCAT (Liu and others, AAAI 2023): a transformer over the views, then one over the labels."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from mvml_jax.errors import InputError
from mvml_jax.models.base import static
from mvml_jax.models.networks.layers import Linear, dropped
from mvml_jax.models.networks.published import Published, known_entropy
from mvml_jax.training.inputs import Inputs, Targets

_HEADS = 4
# A view's first layer is as wide as the view, up to the widest that the authors have.
_WIDEST = 4096


class Outputs(NamedTuple):
    """What LMVCAT computes from a batch. The label tokens' logits serve training only."""

    logits: Float[Array, "rows labels"]
    token_logits: Float[Array, "rows labels"] | None
    views: Float[Array, "rows views width"]


def _norm(name: str) -> nn.Module:
    return nn.LayerNorm(1e-12, use_fast_variance=False, name=name)


class Layer(nn.Module):
    """A pre-norm transformer layer. `shared` tokens are attended to by every row, and not updated."""

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "rows tokens width"],
        shared: Float[Array, "shared width"],
        present: Bool[ArrayLike, "rows tokens"],
        dropout: ArrayLike,
    ) -> Float[Array, "rows tokens width"]:
        _, count, width = tokens.shape
        norm, heads = _norm("attention_norm"), (_HEADS, width // _HEADS)
        query, key, value = (nn.Dense(width, name=name) for name in ("query", "key", "value"))

        def split(projection: nn.Module, values: Array) -> Array:
            return projection(norm(values)).reshape(*values.shape[:-1], *heads)

        queries = split(query, tokens) / np.sqrt(heads[1])
        own = jnp.einsum("rihw,rjhw->rhij", queries, split(key, tokens))
        own = jnp.where(jnp.asarray(present)[:, None, None], own, -1e9)
        scores = jnp.concatenate([own, jnp.einsum("rihw,jhw->rhij", queries, split(key, shared))], axis=-1)
        shares = dropped(self, nn.softmax(scores), dropout)
        mixed = jnp.einsum("rhij,rjhw->rihw", shares[..., :count], split(value, tokens))
        mixed += jnp.einsum("rhij,jhw->rihw", shares[..., count:], split(value, shared))
        tokens += dropped(self, nn.Dense(width, name="mixed")(mixed.reshape(tokens.shape)), dropout)
        wide = dropped(self, nn.relu(nn.Dense(4 * width, name="wide")(_norm("forward_norm")(tokens))), dropout)
        # The authors drop this branch twice.
        return tokens + dropped(self, dropped(self, nn.Dense(width, name="narrow")(wide), dropout), dropout)


class LMVCATModule(nn.Module):
    """The views' embeddings, the two transformers and the two sets of heads."""

    width: int
    layers: int
    labels: int

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike = 0.0, with_tokens: bool = True) -> Outputs:
        embedded, lighter = [], 2 * jnp.asarray(dropout) / 3
        for at, view in enumerate(inputs.views):
            hidden = nn.gelu(nn.Dense(min(view.shape[1], _WIDEST), name=f"input{at}")(view), approximate=False)
            embedded.append(nn.Dense(self.width, name=f"embedding{at}")(dropped(self, hidden, lighter)))
        views, nothing = inputs.unpack(dropped(self, jnp.stack(embedded), lighter)), jnp.zeros((0, self.width))
        for at in range(self.layers):
            views = Layer(name=f"layer{at}")(views, nothing, inputs.present, dropout)
        views = _norm("view_norm")(views)
        importance = self.param("importance", nn.initializers.zeros, (len(embedded), 1))
        fused = (nn.softmax(jnp.where(inputs.present[..., None], importance**2, -1e9), axis=1) * views).sum(axis=1)

        # One column, so that Xavier's rule gives the tokens the small size that the authors' start with.
        tokens = self.param("tokens", nn.initializers.zeros, (self.labels * self.width, 1)).reshape(self.labels, -1)
        own, shared = fused[:, None], tokens
        if with_tokens:
            own, shared = jnp.hstack([own, jnp.broadcast_to(tokens, (len(fused), *tokens.shape))]), nothing
        own = _norm("label_norm")(Layer(name="label_layer")(own, shared, jnp.ones(own.shape[:2], bool), dropout))
        token_logits = Linear(1, name="token_heads")(own[:, 1:].swapaxes(0, 1))[..., 0].T if with_tokens else None
        return Outputs(nn.Dense(self.labels, name="classifier")(own[:, 0]), token_logits, views)


def label_guided_loss(
    features: Float[Array, "rows views width"], present: Array, labels: Array, known: Array
) -> Float[Array, ""]:
    """Within each view, the cross-entropy of two rows' likeness against the share of labels that both have."""
    true, counted = labels.astype(jnp.float32), known.astype(jnp.float32)
    common = true @ true.T / jnp.maximum(counted @ counted.T, 1)
    unit = features * jax.lax.rsqrt(jnp.square(features).sum(axis=-1, keepdims=True) + 1e-12)
    likeness = jnp.clip((1 + jnp.einsum("ivw,jvw->vij", unit, unit)) / 2, 0, 1)
    terms = -common * jnp.log(likeness + 1e-5) - (1 - common) * jnp.log(1 - likeness + 1e-5)
    pairs = present.T[:, :, None] & present.T[:, None] & ~jnp.eye(len(present), dtype=bool)
    return (jnp.where(pairs, terms, 0).sum(axis=(1, 2)) / jnp.maximum(pairs.sum(axis=(1, 2)), 1)).mean() / 2


class LMVCAT(Published):
    """A baseline for missing views and missing labels. `hidden` is the tokens' width, and the authors' is 512.

    Attributes:
        layers: The layers of the transformer over the views.
        alpha: The weight of the label-guided loss.
        beta: The weight of the label tokens' cross-entropy.
    """

    epochs: int = static(500)
    # With many labels it stays near the labels' rates for dozens of epochs.
    patience: int = static(100)
    learning_rate: float = 0.1
    dropout: float = 0.3
    layers: int = static(6)
    alpha: float = 10.0
    beta: float = 0.1

    def check(self) -> None:
        super().check()
        if self.hidden % _HEADS:
            raise InputError(f"The setting hidden is {self.hidden}; give a multiple of {_HEADS}, the count of heads.")

    def cost(self, rows: int, widths: list[int], labels: int) -> tuple[float, float]:
        weights = sum(width * min(width, _WIDEST) for width in widths) + 12 * (self.layers + 1) * self.hidden**2
        tokens = labels + self.layers * len(widths)
        each_row = 30 * tokens * self.hidden + 4 * _HEADS * (labels**2 + self.layers * len(widths) ** 2)
        return 6 * weights + min(rows, self.batch_size) * each_row, 0

    def module(self, constants: Any) -> nn.Module:
        return LMVCATModule(self.hidden, self.layers, len(constants["prior"]))

    def init(self, layout: Any, generator: np.random.Generator) -> Any:
        """Xavier's rule."""

        def widened(leaf: np.ndarray) -> np.ndarray:
            return leaf if leaf.ndim == 1 else leaf * np.float32(np.sqrt(6 * leaf.shape[-2] / sum(leaf.shape[-2:])))

        return jax.tree.map(widened, super().init(layout, generator))

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        outputs: Any = self.module(constants).apply({"params": weights}, inputs, with_tokens=False)
        return outputs.logits

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        outputs: Any = self.module(constants).apply({"params": weights}, inputs, self.dropout, rngs={"dropout": key})
        parts = {
            "classification": known_entropy(outputs.logits, targets.labels, targets.known),
            "label_tokens": known_entropy(outputs.token_logits, targets.labels, targets.known),
            "label_guided": label_guided_loss(outputs.views, inputs.present, targets.labels, targets.known),
        }
        return parts["classification"] + self.beta * parts["label_tokens"] + self.alpha * parts["label_guided"], parts
