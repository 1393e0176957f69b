"""Linear binary relevance: one logistic regression for each label."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mvml_jax import losses, metrics
from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.common import best_threshold, fit_constants, side_by_side

_PENALTIES = (10 ** np.arange(4.5, -1.1, -0.5)).tolist()
_UNVALIDATED_PENALTY = 100.0
_PATIENCE = 2
# Rows are padded to a multiple of this, so that the splits of a study share one compiled program.
_ROW_STEP = 64


class BinaryRelevance(Method):
    """Logistic regression on the known labels, with all views side by side. The training rows must fit in memory.

    Attributes:
        penalty: The weight of half the squared coefficients against the summed cross-entropy: scikit-learn's
            1 / C. 0 lowers it from 30,000 to 0.1 and keeps the best validation average precision.
        steps: The steps of L-BFGS for each penalty.
    """

    penalty: float = 0.0
    steps: int = static(30)

    def check(self) -> None:
        if self.penalty < 0 or self.steps < 1:
            raise InputError(f"penalty is {self.penalty} and steps is {self.steps}; give 0 or more, and 1 or more.")

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split = run.split
        constants = fit_constants(views, split)
        training, held_out = (_padded(constants, views, split, rows) for rows in (split.train, split.validation))
        searching = not self.penalty and bool(split.labels[split.validation].any())
        prior = constants["prior"]
        weights = {"kernel": np.zeros((training[0].shape[1], len(prior)), np.float32), "bias": prior}
        tried: list[tuple[float, float, Any]] = []
        for penalty in _PENALTIES if searching else [self.penalty or _UNVALIDATED_PENALTY]:
            weights = _minimise(weights, *training, penalty, self.steps)
            features, labels, known = held_out
            score = metrics.average_precision(_logits(weights, features), labels, where=known) if searching else 0
            tried.append((float(score), -penalty, weights))
            # A tie goes to the weaker penalty, as all tie where there is one label.
            best = max(tried, key=lambda trial: trial[:2])
            if len(tried) > _PATIENCE and best is tried[-1 - _PATIENCE]:
                break
        state = {"constants": constants, "weights": best[2]}
        notes = [f"The validation rows chose the penalty {-best[1]:.3g}."] if searching else []
        return Fitted(run, state, best_threshold(self, state, views, split), notes=notes)

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        return jax.nn.sigmoid(_logits(state["weights"], side_by_side(state["constants"], batch)))


def _padded(constants: Any, views: Views, split: Split, rows: np.ndarray) -> tuple[Array, np.ndarray, np.ndarray]:
    padding = -len(rows) % _ROW_STEP
    features = side_by_side(constants, gather(views, split.present, rows, len(rows) + padding))
    masks = (split.labels[rows], split.counted[rows])
    labels, known = (np.pad(mask, ((0, padding), (0, 0))) for mask in masks)
    return features, labels, known


@jax.jit
def _logits(weights: Any, features: Array) -> Array:
    return jnp.matmul(features, weights["kernel"], precision="highest") + weights["bias"]


@jax.jit
def _minimise(weights: Any, features: Array, labels: Array, known: Array, penalty: float, steps: int) -> Any:
    # Each label's curvature differs with its rate and from its bias's. These factors even that out for L-BFGS.
    rate = (labels.sum(axis=0) + 1) / (known.sum(axis=0) + 2)
    curvature = (known.sum(axis=0) + 1) * rate * (1 - rate)
    factors = {"kernel": jax.lax.rsqrt(curvature + penalty), "bias": jax.lax.rsqrt(curvature)}

    def moved(offsets: Any) -> Any:
        return jax.tree.map(lambda start, factor, offset: start + factor * offset, weights, factors, offsets)

    def objective(offsets: Any) -> Array:
        at = moved(offsets)
        fit = losses.cross_entropy(_logits(at, features), labels, where=known, batch_rows=1) * labels.shape[1]
        return fit + penalty * jnp.square(at["kernel"]).sum() / 2

    solver = optax.lbfgs(memory_size=5, linesearch=optax.scale_by_backtracking_linesearch(8, store_grad=True))

    def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        offsets, memory = carry
        value, gradient = optax.value_and_grad_from_state(objective)(offsets, state=memory)
        updates, memory = solver.update(gradient, memory, offsets, value=value, grad=gradient, value_fn=objective)
        return optax.apply_updates(offsets, updates), memory

    start = jax.tree.map(jnp.zeros_like, weights)
    return moved(jax.lax.fori_loop(0, steps, step, (start, solver.init(start)))[0])
