"""The base of the baselines that regress on their labels, on the host and in double precision."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from mvml_jax import metrics
from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views, blocks
from mvml_jax.errors import InputError
from mvml_jax.models.base import Fitted, Method
from mvml_jax.models.common import finished, fit_constants, side_by_side
from mvml_jax.models.curve import curve_rows, logistic_curve
from mvml_jax.models.fallback import fall_back
from mvml_jax.models.limits import refusal

PENALTIES = 10 ** np.arange(2.5, -2.1, -0.5)
_UNVALIDATED_PENALTY = 1.0


class Size(NamedTuple):
    """What a fit's cost depends on. The rows and positives are those of training."""

    rows: int
    views: int
    features: int
    labels: int
    positives: int


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a split. The views are scaled, with zeros where they are missing."""

    views: list[Float[np.ndarray, "rows _width"]]
    present: Bool[np.ndarray, "rows views"]
    labels: Bool[np.ndarray, "rows labels"]
    known: Bool[np.ndarray, "rows labels"]
    trusted: Bool[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]

    @classmethod
    def of(cls, constants: Any, views: Views, split: Split, rows: np.ndarray) -> Self:
        weights = split.weights_of(rows).astype(float)
        rows, weights = rows[weights > 0], weights[weights > 0]
        scaled = _scaled(constants, gather(views, split.present, rows))
        return cls(scaled, split.present[rows], split.labels[rows], split.counted[rows], split.trusted[rows], weights)

    @property
    def rates(self) -> Float[np.ndarray, " labels"]:
        """Each label's rate among its known entries, and 0 if it has none."""
        return self.weights @ self.labels / np.maximum(self.weights @ self.known, 1e-30)


class LeastSquares(Method):
    """Implement `cost`, `solve` and `margins`.

    One rising logistic curve, common to all labels, turns margins into probabilities, and so changes no ranking.
    """

    def cost(self, size: Size) -> tuple[float, float]:
        """Roughly, the numbers that `solve` holds at once, and its multiplications."""
        raise NotImplementedError

    def solve(self, training: Rows, validation: Rows, run: Run) -> dict[str, Any]:
        """The arrays that `margins` needs. A "penalty" among them is one that the validation rows chose."""
        raise NotImplementedError

    def margins(self, solution: Any, views: list[np.ndarray], present: np.ndarray) -> Float[np.ndarray, "rows labels"]:
        """The method's own scores of scaled rows."""
        raise NotImplementedError

    def check(self) -> None:
        for name, value in vars(self).items():
            if value < 0:
                raise InputError(f"The setting {name} is {value}; it cannot be negative.")

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split, given = run.split, run.split.labels[run.split.train]
        size = Size(len(given), len(views), sum(view.shape[1] for view in views), given.shape[1], int(given.sum()))
        values, products = self.cost(size)
        if failure := refusal(8 * (values + 3 * size.rows * size.features), products):
            return Fitted(run, None, failure=failure)
        constants = fit_constants(views, split)
        training, validation = (Rows.of(constants, views, split, rows) for rows in (split.train, split.validation))
        solution = self.solve(training, validation, run)
        notes = [f"The validation rows chose the penalty {solution['penalty']:.3g}."] if "penalty" in solution else []
        rows = validation if curve_rows(split) is split.validation else training
        parts = blocks(len(rows.labels), size.rows)
        margins = np.vstack([self.margins(solution, [x[at] for x in rows.views], rows.present[at]) for at in parts])
        curve = logistic_curve(margins[rows.known], rows.labels[rows.known])
        state = {"constants": constants, "solution": solution, "curve": curve}
        return finished(self, views, run, state, notes=notes)

    def predict(self, state: Any, batch: Batch) -> Float[Any, "rows labels"]:
        constants, present, (slope, offset) = state["constants"], np.asarray(batch.present), np.asarray(state["curve"])
        logits = slope * self.margins(state["solution"], _scaled(constants, batch), present) + offset
        logits = np.where(present.any(axis=1, keepdims=True), logits, constants["prior"])
        return fall_back(state, batch, expit(logits).astype(np.float32))


class Ridge(LeastSquares):
    """A linear map of all views side by side. Implement `cost` and `coefficients`.

    Attributes:
        penalty: The weight of the squared coefficients against the summed squared error. 0 takes the value from
            0.01 to 300 with which plain ridge regression has the best validation average precision.
    """

    penalty: float = 0.0

    def coefficients(self, training: Rows, factors: Any, penalty: float) -> Float[np.ndarray, "features labels"]:
        """The map. `factors` is the thin SVD of the features, each row multiplied by the root of its weight."""
        raise NotImplementedError

    def penalties(self, best_for_ridge: float) -> Iterable[float]:
        """The penalties to try in turn, for as long as the validation rows gain."""
        return [best_for_ridge]

    def solve(self, training: Rows, validation: Rows, run: Run) -> dict[str, Any]:
        roots = np.sqrt(training.weights)[:, None]
        left, values, right = factors = _thin_svd(roots * joined(training.views))
        if self.penalty or not validation.labels.any():
            return {"map": self.coefficients(training, factors, self.penalty or _UNVALIDATED_PENALTY)}
        along = left.T @ (roots * np.where(training.known, training.labels, training.rates))
        features = joined(validation.views)
        rotated = features @ right.T

        def merit(scores: np.ndarray) -> tuple[float, float]:
            precision = metrics.average_precision(scores, validation.labels, where=validation.known)
            # The error settles what average precision cannot, as with one label.
            return float(np.nan_to_num(precision)), -np.square(scores - validation.labels)[validation.known].sum()

        penalty = max(PENALTIES, key=lambda penalty: merit(rotated * (values / (values**2 + penalty)) @ along))
        best, highest = {}, (-np.inf, 0.0)
        for own in self.penalties(penalty):
            if (found := merit(features @ (tried := self.coefficients(training, factors, own)))) <= highest:
                break
            best, highest = {"map": tried, "penalty": own}, found
        return best

    def margins(self, solution: Any, views: list[np.ndarray], present: np.ndarray) -> np.ndarray:
        return joined(views) @ np.asarray(solution["map"])


def joined(views: list[np.ndarray]) -> Float[np.ndarray, "rows features"]:
    """Scaled views side by side, as rows whose mean squared length is about 1, and a column of ones."""
    features = np.hstack(views)
    return np.column_stack([features / np.sqrt(features.shape[1]), np.ones(len(features))])


def unit_rows(values: np.ndarray) -> np.ndarray:
    """Each row at length 1. A row of zeros stays."""
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)


def with_singular_values(matrix: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`matrix` with its singular values changed, and kept from falling below 0."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(change(values), 0) @ right


def lowered(matrix: np.ndarray, by: float) -> np.ndarray:
    """`matrix` with each singular value lowered: the proximal step of the nuclear norm."""
    return with_singular_values(matrix, lambda values: values - by)


def _thin_svd(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the smaller Gram matrix, which is several times as fast. Directions with no variance are left out."""
    if len(matrix) < matrix.shape[1]:
        left, values, right = _thin_svd(matrix.T)
        return right.T, values, left.T
    squares, right = np.linalg.eigh(matrix.T @ matrix)
    kept = squares > 1e-12 * squares[-1]
    values, right = np.sqrt(squares[kept]), right[:, kept]
    return matrix @ right / values, values, right.T


def _scaled(constants: Any, batch: Batch) -> list[np.ndarray]:
    ends = np.cumsum([view.shape[1] for view in batch.views])
    return np.split(np.asarray(side_by_side(constants, batch), float), ends[:-1], axis=1)
