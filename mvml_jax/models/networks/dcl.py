"""DCL: shared and private encoders for each view, held together by contrast at two levels."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mvml_jax import fusion, losses
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.models.base import static
from mvml_jax.models.networks import imputation
from mvml_jax.models.networks.layers import Linear, Perceptron, ViewAutoencoders
from mvml_jax.models.networks.network import Network
from mvml_jax.training.inputs import Inputs, Targets

_PROJECTION = 128
# The teacher starts ignorant, so its targets gain their weight over this share of the epochs.
_TEACHER_RAMP = 1 / 3


class Encoding(NamedTuple):
    """What DCL computes from a batch. The logits lack the labels' prior."""

    shared: Float[Array, "views slots embedding"]
    private: Float[Array, "views slots embedding"]
    fused: Float[Array, "rows embedding"]
    logits: Float[Array, "rows labels"]
    view_logits: Float[Array, "views slots labels"]
    projected: Float[Array, "views slots projection"]
    rebuilt: list[Float[Array, "slots _width"]]


class DCLModule(ViewAutoencoders):
    """DCL's encoders, decoders, heads and classifier, and the weights of the teacher if it is `taught`."""

    taught: bool = False

    @nn.compact
    def __call__(self, inputs: Inputs, dropout: ArrayLike | None = None) -> Encoding:
        views, slots = inputs.used.shape
        shared, private = self.encoded(inputs, ("shared", "private"), dropout)
        fused = fusion.fuse(inputs.unpack(shared), inputs.unpack(private), where=inputs.present)

        every_view = shared.reshape(views * slots, -1)
        projected = Perceptron(self.hidden, min(_PROJECTION, self.embedding), name="projection")(every_view)
        view_logits = Linear(self.labels, name="label_head")(every_view)
        logits = Linear(self.labels, name="classifier")(fused)
        if self.taught:
            imputation.Teacher(name="teacher")(logits, 0.0, False)
        return Encoding(
            shared=shared,
            private=private,
            fused=fused,
            logits=logits,
            view_logits=view_logits.reshape(views, slots, -1),
            projected=projected.reshape(views, slots, -1),
            rebuilt=self.decoded(private, inputs),
        )


class DCL(Network):
    """Missing views and missing labels. A weight of 0 turns its loss off.

    Attributes:
        alpha: The weight of the instance contrast.
        beta: The weight of the label contrast.
        gamma: The weight of the reconstruction.
        temperature: Both contrasts' temperature.
        fragment: The share of each view that the fragment mask zeroes in training.
        view_share: Our addition. The share of the prediction, and of the classification loss, that goes to the
            views' own label heads when half of the views are missing. With fewer missing it shrinks in
            proportion.
        impute: Our addition. Train the unknown labels towards a teacher that also sees the row's known labels.
    """

    revision: ClassVar[int] = 2
    weight_decay: float = 0.1
    alpha: float = 0.002
    beta: float = 0.002
    gamma: float = 0.1
    temperature: float = 0.5
    fragment: float = 0.25
    view_share: float = 0.5
    impute: bool = static(True)

    def check(self) -> None:
        super().check()
        self.require_positive("temperature")
        self.require_shares("fragment", "view_share")

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        """Adds the view heads' share. They help where rows lack views, and only dilute the fusion where none do."""
        missing = round(1 - run.split.present[run.split.train].mean(), 1)
        return super().prepare(views, run) | {"view_share": np.float32(self.view_share * min(1, 2 * missing))}

    def refresh(self, weights: Any, constants: Any, epoch: Array) -> Any:
        return constants | {"imputed_weight": jnp.minimum((epoch + 0.5) / (_TEACHER_RAMP * self.epochs), 1)}

    def module(self, constants: Any) -> nn.Module:
        return DCLModule(self.hidden, self.embedding, len(constants["prior"]), self.impute)

    def encode(self, weights: Any, constants: Any, inputs: Inputs, key: PRNGKeyArray | None = None) -> Encoding:
        """The batch's encoding, with dropout if there is a key."""
        module = DCLModule(self.hidden, self.embedding, len(constants["prior"]))
        rngs = None if key is None else {"dropout": key}
        return module.apply({"params": weights}, inputs, self.dropout, rngs=rngs)  # type: ignore[return-value]

    def logits(self, weights: Any, constants: Any, inputs: Inputs) -> Array:
        return _mixed_logits(self.encode(weights, constants, inputs), constants, inputs)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        encoding, extra, parts = self.represent(weights, constants, inputs, key)
        supervised = self.supervise(weights, encoding, constants, inputs, targets, key)
        return sum(supervised.values(), extra), parts | supervised

    def represent(
        self, weights: Any, constants: Any, inputs: Inputs, key: PRNGKeyArray
    ) -> tuple[Encoding, Array, dict[str, Array]]:
        """Encode a training batch. Returns the encoding, and the three losses that need no label: sum and parts."""
        mask_key, dropout_key = jax.random.split(key)
        masked = losses.fragment_mask(mask_key, inputs.views, share=self.fragment)
        encoding = self.encode(weights, constants, dataclasses.replace(inputs, views=tuple(masked)), dropout_key)
        used, ids = inputs.used.T, None if inputs.rows is None else inputs.rows.T

        def contrast(features: Array) -> Array:
            return losses.contrastive_loss(
                features.swapaxes(0, 1), where=used, temperature=self.temperature, ids=ids, batch_rows=inputs.count
            )

        parts = {
            "instance_contrast": contrast(encoding.projected),
            "label_contrast": contrast(jax.nn.sigmoid(constants["prior"] + encoding.view_logits)),
            "reconstruction": losses.reconstruction_loss(encoding.rebuilt, masked, where=used, batch_rows=inputs.count),
        }
        instance, label, reconstruction = parts.values()
        return encoding, self.alpha * instance + self.beta * label + self.gamma * reconstruction, parts

    def supervise(
        self, weights: Any, encoding: Encoding, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """Cross-entropy of the classifier and of the views' label heads, mixed by `view_share`, and the teacher's."""
        prior, share = constants["prior"], constants["view_share"]
        labels, counts = (jnp.asarray(mask, jnp.float32) for mask in (targets.labels, targets.known))
        parts = {}
        if self.impute:
            logits, key = _mixed_logits(encoding, constants, inputs), jax.random.fold_in(key, 2)
            labels, parts["teacher"] = imputation.impute(weights["teacher"], logits, targets, key, inputs.count)
            counts = jnp.maximum(counts, constants.get("imputed_weight", 1) * inputs.present.any(axis=1, keepdims=True))

        def entropy(logits: Array, labels: Array, counts: Array) -> Array:
            return (counts * optax.sigmoid_binary_cross_entropy(prior + logits, labels)).sum() / len(prior)

        fused = entropy(encoding.logits, labels, counts) / inputs.count
        by_view = entropy(encoding.view_logits, inputs.pack(labels), inputs.pack(counts))
        return parts | {"classification": (1 - share) * fused + share * by_view / jnp.maximum(inputs.used.sum(), 1)}


def _mixed_logits(encoding: Encoding, constants: Any, inputs: Inputs) -> Float[Array, "rows labels"]:
    by_view = fusion.mean_over_views(inputs.unpack(encoding.view_logits), where=inputs.present)
    share = constants["view_share"]
    return constants["prior"] + (1 - share) * encoding.logits + share * by_view
