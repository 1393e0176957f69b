"""Choosing a bundle's scaling, bandwidth and penalty by leave-one-out error on a sample of its rows."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from mvml_jax.data.views import DEVICE_VALUES
from mvml_jax.models.auto.experts.kernel.kernels import (
    Basis,
    Scaling,
    candidate_scalings,
    make_basis,
    rescaled,
    usual_scaling,
)
from mvml_jax.models.auto.experts.kernel.ridge import ExactRidge, gram
from mvml_jax.models.auto.task import Task

_SAMPLE_ROWS = 1024
_FEW_ROWS, _NARROW = 4096, 256
# A narrow kernel is smooth if every fourth row of the sample, as a landmark, keeps this share of its gain.
_LANDMARK_STEP, _ENOUGH_GAIN = 4, 0.95


@dataclasses.dataclass(frozen=True, eq=False)
class Kernel:
    """One bundle's kernel. If it is `smooth`, a few landmarks do as well as all rows."""

    scaling: Scaling
    sharpness: float = 1.0
    penalty: float = 0.6
    smooth: bool = False

    @property
    def width(self) -> int:
        """The number of features that it compares."""
        return len(self.scaling["weights"])

    def weighted(self, relevance: Float[np.ndarray, " width"]) -> Self:
        """This kernel with each feature weighted by its relevance."""
        weights = self.scaling["weights"] * (relevance + 1e-12) / (relevance.max() + 1e-12)
        return dataclasses.replace(self, scaling=self.scaling | {"weights": weights})


def usual_kernel(task: Task, views: tuple[int, ...]) -> Kernel:
    """The kernel with no search."""
    return Kernel(usual_scaling(task.columns(views), task.having(views), task.given.labels))


def best_kernel(task: Task, views: tuple[int, ...]) -> Kernel:
    """Search the scalings, then the penalties, then the sharpness."""
    table, rows = task.columns(views), task.having(views)
    shuffled = task.run.generator(5).permutation(rows)
    annotated_first = shuffled[np.argsort(~task.given.known[shuffled].any(axis=1), kind="stable")]
    sample = np.sort(annotated_first[: np.clip(2 * DEVICE_VALUES // table.shape[1], 256, _SAMPLE_ROWS)])
    values, targets, known = table[sample], task.targets[sample], task.given.known[sample]

    def error(kernel: Kernel, basis: Basis, matrix: Any) -> float:
        penalties = kernel.penalty / task.weights[sample]
        ridge = ExactRidge(basis, task.groups[sample], task.fold[sample], penalties, matrix)
        return float(np.square(ridge.solver()(targets).held_out - targets).sum(where=known))

    def trial(scaling: Scaling) -> tuple[float, Kernel, Basis, Any]:
        basis = make_basis(rescaled(scaling, values, np.arange(len(values))))
        return error(Kernel(scaling), basis, matrix := gram(basis)), Kernel(scaling), basis, matrix

    trials = map(trial, candidate_scalings(table, rows, task.given.labels))
    least, best, basis, matrix = min(trials, key=lambda tried: tried[0])
    usual = matrix
    for name, factor, steps in [("penalty", 2.5, 2), ("sharpness", 2.0, 1)]:
        start = best
        for direction in (factor, 1 / factor):
            for _ in range(steps):
                kernel = dataclasses.replace(best, **{name: getattr(best, name) * direction})
                if name == "sharpness":
                    matrix = gram(basis | {"factor": np.asarray(basis["factor"]) * np.float32(kernel.sharpness)})
                if not (loss := error(kernel, basis, matrix)) < least:
                    break
                least, best = loss, kernel
            if best is not start:
                break
    if len(rows) <= _FEW_ROWS or best.width > _NARROW:
        return best
    exact, nothing = np.asarray(usual)[: len(sample), : len(sample)], np.square(targets).sum(where=known)
    centres = np.arange(0, len(sample), _LANDMARK_STEP)
    near = exact[:, centres] @ np.linalg.solve(exact[centres][:, centres] + 1e-2 * np.eye(len(centres)), exact[centres])
    gains = [nothing - error(best, basis, own.astype(np.float32)) for own in (near, exact)]
    return dataclasses.replace(best, smooth=bool(gains[0] >= _ENOUGH_GAIN * gains[1] > 0))
