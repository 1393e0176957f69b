"""Choosing each view's scaling, bandwidth and penalty by leave-one-out error on a sample of its rows."""

import dataclasses
from typing import Self

import numpy as np
from jaxtyping import Float

from mvml_jax.data.views import Matrix, dense
from mvml_jax.models.auto.annotations import Annotations
from mvml_jax.models.auto.arrays import blocks, padded
from mvml_jax.models.auto.kernels import Scaling, candidate_scalings, make_basis, rescale
from mvml_jax.models.auto.ridge import ExactRidge

_SAMPLE_ROWS = 1024
_SCALER_ROWS = 8192
_SAMPLE_VALUES = 2**26
_BLOCK_ROWS = 256


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """One view's kernel."""

    scaling: Scaling
    sharpness: float = 1.0
    penalty: float = 0.6

    def features(self, view: Matrix, rows: np.ndarray) -> Float[np.ndarray, "rows width"]:
        """Some rows of the view, scaled."""
        result = np.empty((len(rows), view.shape[1]), np.float32)
        for block in blocks(len(rows), _BLOCK_ROWS):
            values = dense(view, rows[block])
            result[block] = np.asarray(rescale(self.scaling, padded(values, _BLOCK_ROWS)))[: len(values)]
        return result

    def weighted(self, relevance: Float[np.ndarray, " width"]) -> Self:
        """This kernel with each feature weighted by its relevance."""
        weights = self.scaling["weights"] * (relevance + 1e-12) / (relevance.max() + 1e-12)
        return dataclasses.replace(self, scaling=self.scaling | {"weights": weights})


def choose_kernel(
    view: Matrix, rows: np.ndarray, given: Annotations, groups: np.ndarray, generator: np.random.Generator
) -> Choice:
    """Search the scalings, then the penalties, then the sharpness. `given` and `groups` cover all rows."""
    rows, most = generator.permutation(rows), max(256, _SAMPLE_VALUES // view.shape[1])
    annotated_first = np.argsort(~given.known[rows].any(axis=1), kind="stable")
    sample = np.sort(rows[annotated_first[: min(most, _SAMPLE_ROWS)]])
    given = given[sample]
    targets = given.filled() - given.rates()

    def error(choice: Choice, features: np.ndarray) -> float:
        ridge = ExactRidge(make_basis(features, choice.sharpness), groups[sample], choice.penalty)
        return float(np.square(ridge.solve(targets).held_out - targets).sum(where=given.known))

    choices = map(Choice, candidate_scalings(view, np.sort(rows[: min(most, _SCALER_ROWS)])))
    scaled = ((choice, choice.features(view, sample)) for choice in choices)
    least, best, features = min(((error(*pair), *pair) for pair in scaled), key=lambda tried: tried[0])
    for name, factor, steps in [("penalty", 2.5, 2), ("sharpness", 2.0, 1)]:
        start = best
        for direction in (factor, 1 / factor):
            for _ in range(steps):
                choice = dataclasses.replace(best, **{name: getattr(best, name) * direction})
                if not (loss := error(choice, features)) < least:
                    break
                least, best = loss, choice
            if best is not start:
                break
    return best


def plain_kernel(view: Matrix, rows: np.ndarray) -> Choice:
    """The kernel with no search: the first scaling that suits the view."""
    return Choice(next(candidate_scalings(view, rows[:_SCALER_ROWS])))
