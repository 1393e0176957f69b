"""Linear binary relevance: one logistic regression for each label."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from mvml_jax import losses, metrics
from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views, capacity, padded
from mvml_jax.errors import InputError
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.common import finished, fit_constants, side_by_side
from mvml_jax.models.fallback import fall_back

_PENALTIES = (10 ** np.arange(4.5, -1.1, -0.5)).tolist()
_UNVALIDATED_PENALTY = 100.0
_PATIENCE = 2
# Average precision is blind to scale: alone, it may choose a penalty that leaves every score at its label's rate.
_MOST_EXCESS_LOSS = 0.2


class _Trial(NamedTuple):
    score: float
    loss: float
    penalty: float
    weights: Any


class BinaryRelevance(Method):
    """Logistic regression on the known labels, with all views side by side. The training rows must fit in memory.

    Attributes:
        penalty: The weight of half the squared coefficients against the summed cross-entropy: scikit-learn's
            1 / C. 0 lowers it from 30,000 to 0.1 and keeps the best validation average precision, among the
            penalties whose validation cross-entropy is within a fifth of the lowest.
        steps: The steps of L-BFGS for each penalty.
    """

    revision: ClassVar[int] = 2

    penalty: float = 0.0
    steps: int = static(30)

    def check(self) -> None:
        if self.penalty < 0 or self.steps < 1:
            raise InputError(f"penalty is {self.penalty} and steps is {self.steps}; give 0 or more, and 1 or more.")

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split = run.split
        constants = fit_constants(views, split)
        training = *_padded(constants, views, split, split.train), padded(split.weights_of(split.train))
        held_out = _padded(constants, views, split, split.resampled(split.validation, run.generator()))
        searching = not self.penalty and bool(split.labels[split.validation].any())
        prior = constants["prior"]
        weights = {"kernel": np.zeros((training[0].shape[1], len(prior)), np.float32), "bias": prior}
        tried: list[_Trial] = []
        for penalty in _PENALTIES if searching else [self.penalty or _UNVALIDATED_PENALTY]:
            weights = _minimise(weights, *training, penalty, self.steps)
            score, loss = map(float, _validated(weights, *held_out)) if searching else (0, 0)
            tried.append(_Trial(score, loss, penalty, weights))
            lowest = min(trial.loss for trial in tried)
            sound = [trial for trial in tried if not trial.loss > (1 + _MOST_EXCESS_LOSS) * lowest]
            # A tie goes to the weaker penalty, as all tie where there is one label.
            best = max(sound, key=lambda trial: (trial.score, -trial.penalty))
            if loss > lowest and sum(trial.penalty < best.penalty for trial in tried) >= _PATIENCE:
                break
        state = {"constants": constants, "weights": best.weights}
        notes = [f"The validation rows chose the penalty {best.penalty:.3g}."] if searching else []
        return finished(self, views, run, state, notes=notes)

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        logits = _logits(state["weights"], side_by_side(state["constants"], batch))
        return fall_back(state, batch, jax.nn.sigmoid(logits))


def _padded(constants: Any, views: Views, split: Split, rows: np.ndarray) -> tuple[Array, np.ndarray, np.ndarray]:
    features = side_by_side(constants, gather(views, split.present, rows, capacity(len(rows))))
    return features, padded(split.labels[rows]), padded(split.counted[rows])


@jax.jit
def _logits(weights: Any, features: Array) -> Array:
    return jnp.matmul(features, weights["kernel"], precision="highest") + weights["bias"]


@jax.jit
def _validated(weights: Any, features: Array, labels: Array, known: Array) -> tuple[Array, Array]:
    logits = _logits(weights, features)
    return metrics.average_precision(logits, labels, where=known), losses.cross_entropy(logits, labels, where=known)


@jax.jit
def _minimise(
    weights: Any, features: Array, labels: Array, known: Array, importance: Array, penalty: float, steps: int
) -> Any:
    # Each label's curvature differs with its rate and from its bias's. These factors even that out for L-BFGS.
    rate = (importance @ labels + 1) / (importance @ known + 2)
    curvature = (importance @ known + 1) * rate * (1 - rate)
    factors = {"kernel": jax.lax.rsqrt(curvature + penalty), "bias": jax.lax.rsqrt(curvature)}

    def moved(offsets: Any) -> Any:
        return jax.tree.map(lambda start, factor, offset: start + factor * offset, weights, factors, offsets)

    def objective(offsets: Any) -> Array:
        at = moved(offsets)
        fit = losses.cross_entropy(_logits(at, features), labels, where=known, weights=importance, batch_rows=1)
        return fit * labels.shape[1] + penalty * jnp.square(at["kernel"]).sum() / 2

    solver = optax.lbfgs(memory_size=5, linesearch=optax.scale_by_backtracking_linesearch(8, store_grad=True))

    def step(_: int, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        offsets, memory = carry
        value, gradient = optax.value_and_grad_from_state(objective)(offsets, state=memory)
        updates, memory = solver.update(gradient, memory, offsets, value=value, grad=gradient, value_fn=objective)
        return optax.apply_updates(offsets, updates), memory

    start = jax.tree.map(jnp.zeros_like, weights)
    return moved(jax.lax.fori_loop(0, steps, step, (start, solver.init(start)))[0])
