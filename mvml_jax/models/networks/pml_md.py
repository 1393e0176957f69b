"""PML-MD (Xie, Sun and Huang, KDD 2021): a ranking loss whose confidences are those that help on clean rows."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from mvml_jax.data.batch import batches, gather
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views, padded
from mvml_jax.models.base import Fitted, static
from mvml_jax.models.common import finished, side_by_side
from mvml_jax.models.curve import curve_rows, logistic_curve
from mvml_jax.models.networks.published import Published, joined, weighed_rows
from mvml_jax.training.inputs import Inputs, Targets

_CLEAN = 41
_MOST_CLEAN_ROWS = 1024
_NO_CLEAN_ROWS = (
    "PML-MD needs clean rows, and no training row is trusted. Training rows stood in for them, "
    "with their candidates taken as true. Mark some rows as trusted to run it as published."
)


class LinearModule(nn.Module):
    """A linear map of a batch or of scaled views side by side, as rows whose mean squared length is about 1."""

    labels: int

    @nn.compact
    def __call__(self, inputs: Inputs | Array) -> Float[Array, "rows labels"]:
        features = joined(inputs)
        return nn.Dense(self.labels, name="map")(features / np.sqrt(features.shape[1]))


def ranking_loss(
    scores: Float[Array, "rows labels"], confidence: Float[Array, "rows labels"], known: Bool[Array, "rows labels"]
) -> Float[Array, ""]:
    """The sum over rows and known pairs of `[c_j - c_k]+ [1 - s_j + s_k]+`, divided by the labels less one."""
    # `maximum` has a slope of one half at a tie, which the confidences' gradient at 0 depends on.
    wanted = jnp.maximum(confidence[:, :, None] - confidence[:, None], 0)
    missed = jnp.maximum(1 - scores[:, :, None] + scores[:, None], 0)
    return jnp.where(known[:, :, None] & known[:, None], wanted * missed, 0).sum() / (scores.shape[1] - 1)


def _with_rival(values: Array, rival: float | bool) -> Array:
    """A lone label has nothing to be ranked against, so it gets a constant rival."""
    return values if values.shape[1] > 1 else jnp.pad(values, ((0, 0), (0, 1)), constant_values=rival)


class PMLMD(Published):
    """A baseline for candidate labels. It is linear, so it has no use for `hidden`, `embedding` or `dropout`.

    Its clean rows are the trusted training rows. With none, training rows stand in with their candidates.

    Attributes:
        clean_rows: The clean rows that each step consults.
    """

    training_only: ClassVar[tuple[str, ...]] = ("clean",)
    batch_size: int = static(100)
    epochs: int = static(500)
    patience: int = static(50)
    learning_rate: float = 0.1
    weight_decay: float = 1e-4
    clean_rows: int = static(50)

    def check(self) -> None:
        super().check()
        self.require_positive("clean_rows")

    def cost(self, rows: int, widths: list[int], labels: int) -> tuple[float, float]:
        pairs = (min(rows, self.batch_size) + self.clean_rows) * labels**2
        return 4 * pairs + sum(widths) * (8 * labels + _MOST_CLEAN_ROWS), 0

    def module(self, constants: Any) -> nn.Module:
        return LinearModule(len(constants["prior"]))

    def prepare(self, views: Views, run: Run) -> dict[str, Any]:
        """Adds the clean rows, or a sample of them."""
        split, constants = run.split, super().prepare(views, run)
        size, pool = min(_MOST_CLEAN_ROWS, len(split.labels)), weighed_rows(split)
        pool = pool[split.trusted[pool]] if split.trusted[pool].any() else pool
        rows = run.generator(_CLEAN).permutation(pool)[:size]
        clean = {
            "features": np.asarray(side_by_side(constants, gather(views, split.present, rows, size))),
            "labels": padded(split.labels[rows], size),
            "known": padded(split.counted[rows], size),
            "count": np.int32(len(rows)),
        }
        return constants | {"clean": clean}

    def logits(self, weights: Any, constants: Any, inputs: Inputs | Array) -> Array:
        return self.module(constants).apply({"params": weights}, inputs)  # type: ignore[return-value]

    def confidence_in(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, clean: Any
    ) -> Float[Array, "rows labels"]:
        """For each candidate, how far a step on it would lower the clean rows' loss. A row's best has 1."""
        known = _with_rival(targets.known, True)

        def loss(weights: Any, inputs: Inputs | Array, confidence: Array, known: Array) -> Array:
            return ranking_loss(_with_rival(self.logits(weights, constants, inputs), 0), confidence, known)

        def after_a_step(confidence: Array) -> Array:
            # At no confidence the step is zero, so its size only scales the result.
            stepped = jax.tree.map(jnp.subtract, weights, jax.grad(loss)(weights, inputs, confidence, known))
            truth = _with_rival(clean["labels"].astype(jnp.float32), 0.5)
            return loss(stepped, clean["features"], truth, _with_rival(clean["known"], True))

        slopes = jax.grad(after_a_step)(jnp.zeros(known.shape))[:, : targets.known.shape[1]]
        gains = jnp.maximum(-slopes, 0) * targets.labels
        return gains / jnp.maximum(gains.max(axis=1, keepdims=True), 1e-30)

    def loss(
        self, weights: Any, constants: Any, inputs: Inputs, targets: Targets, key: PRNGKeyArray
    ) -> tuple[Array, dict[str, Array]]:
        pool, places = constants["clean"], jnp.arange(self.clean_rows)
        rows = (jax.random.randint(key, (), 0, pool["count"]) + places) % pool["count"]
        clean = {name: pool[name][rows] for name in ("features", "labels", "known")}
        clean["known"] &= (places < pool["count"])[:, None]
        confidence = self.confidence_in(jax.lax.stop_gradient(weights), constants, inputs, targets, clean)
        confidence = jnp.where(targets.trusted[:, None], targets.labels, confidence)
        scores = _with_rival(self.logits(weights, constants, inputs), 0)
        total = ranking_loss(scores, _with_rival(confidence, 0.5), _with_rival(targets.known, True))
        return total / inputs.count, {"confidence": confidence.sum() / jnp.maximum(targets.labels.sum(), 1)}

    def finish(self, fitted: Fitted, views: Views) -> Fitted:
        """Fold a logistic curve into the map, since a ranking loss gives scores no scale."""
        split, state, constants = fitted.run.split, fitted.state, fitted.state["constants"]
        rows, (bias, kernel) = curve_rows(split), jax.tree.leaves(state["weights"])
        parts = (side_by_side(constants, batch)[:count] for count, batch in batches(views, split.present, rows))
        margins = np.vstack([self.logits(state["weights"], constants, part) for part in parts])
        slope, offset = logistic_curve(margins[split.counted[rows]], split.labels[rows][split.counted[rows]]).tolist()
        weights = {"map": {"kernel": slope * kernel, "bias": slope * bias + offset}}
        state = {"weights": weights, "constants": constants, "widths": state["widths"]}
        stood_in = split.candidates and not split.trusted[weighed_rows(split)].any()
        notes = [_NO_CLEAN_ROWS] if stood_in else []
        return finished(self, views, fitted.run, state, curve=fitted.curve, notes=notes)
