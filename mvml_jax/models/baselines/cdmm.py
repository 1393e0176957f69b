"""CDMM (Zhao and others, 2021): a kernel regression for each view, kept apart from the others, on spread labels."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError
from mvml_jax.models.baselines.least_squares import LeastSquares, Rows, Size, unit_rows

_LEAST_AFFINITY = 0.01
_LEAST_SHARE = 1e-7


class CDMM(LeastSquares):
    """A baseline for several views. A model holds its training rows' features.

    The original needs complete data. Here a view learns from the rows that have it, and a row is scored by the
    views that it has. Known labels are reweighted to stand for the unknown ones.

    Attributes:
        diversity: The weight of the dependence between the views' predictions (the authors' alpha).
        evenness: How nearly alike the views count, whatever their errors (their lambda).
        fit_weight: The inverse of the ridge penalty (their C).
        width: The kernel is `exp(-squared distance / width)`, between rows of length 1.
        agreement: The share of the labels' affinity that comes from the labels, and not from the features (eta).
    """

    diversity: float = 1e-4
    evenness: float = 1e5
    fit_weight: float = 1.0
    width: float = 0.5
    agreement: float = 0.8

    def check(self) -> None:
        super().check()
        if not (min(self.evenness, self.fit_weight, self.width) > 0 and self.agreement <= 1):
            raise InputError("cdmm needs evenness, fit_weight and width above 0, and agreement from 0 to 1.")

    def cost(self, size: Size) -> tuple[float, float]:
        rows, views, features, labels, _ = size
        products = 2 * views * rows**3 + (rows**2 + labels**2) * (2 * features + views * labels)
        return 7 * rows**2 + 4 * labels**2, products

    def solve(self, training: Rows, validation: Rows, run: Run) -> dict[str, Any]:
        views, rates = [unit_rows(view) for view in training.views], training.rates
        known_share = np.maximum(training.known.mean(axis=0), 1e-30)
        labels = rates + training.known * (training.labels - rates) / known_share
        targets = labels @ self.affinity(views, training.labels, training.known)

        def centred(at: int) -> np.ndarray:
            has, whole = training.present[:, at], np.zeros((len(labels), len(labels)))
            if has.any():
                kernel = self._kernel(views[at][has], views[at][has])
                whole[np.ix_(has, has)] = kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()
            return whole

        every_view = sum(map(centred, range(len(views))))
        others, solution, errors = 0.0, {}, {}
        for at in np.flatnonzero(training.present.any(axis=0)).tolist():
            # As in the authors' program, the sum over the other views runs on from one view to the next.
            others += every_view - centred(at)
            has = training.present[:, at]
            kernel = self._kernel(views[at][has], views[at][has])
            system = kernel + self.diversity * others[np.ix_(has, has)] @ kernel
            system += np.diag(1 / (self.fit_weight * training.weights[has]))
            coefficients = np.linalg.solve(system, targets[has])
            errors[at] = np.square(kernel @ coefficients - targets[has]).sum() / has.mean()
            solution[str(at)] = {"rows": views[at][has].astype(np.float32), "coefficients": coefficients}
        for at, error in errors.items():
            share = 1 / len(errors) + (np.mean(list(errors.values())) - error) / self.evenness
            solution[str(at)]["share"] = np.float64(max(share, _LEAST_SHARE))
        return solution

    def affinity(
        self, views: list[np.ndarray], labels: np.ndarray, known: np.ndarray
    ) -> Float[np.ndarray, "labels labels"]:
        """How much of each label is spread to each other one."""
        true, false = labels.astype(float), (known & ~labels).astype(float)
        # The authors' program asks for Jaccard's similarity, but with an offset that makes it this share.
        agreeing = (true.T @ true + false.T @ false) / np.maximum((true + false).T @ (true + false), 1)
        near = np.zeros_like(agreeing)
        for view in views:
            sums = true.T @ view
            sums /= np.maximum(sums.std(axis=0, ddof=int(len(sums) > 1)), 1e-9)
            near += (1 - cdist(sums, sums)) / len(views)
        affinity = self.agreement * agreeing + (1 - self.agreement) * near
        affinity[affinity < _LEAST_AFFINITY] = 0
        degrees = np.sqrt(affinity.sum(axis=1) + 1e-10)
        return affinity / degrees / degrees[:, None]

    def margins(self, solution: Any, views: list[np.ndarray], present: np.ndarray) -> np.ndarray:
        total, shares = 0.0, 0.0
        for at, own in solution.items():
            share = float(own["share"]) * present[:, [int(at)]]
            kernel = self._kernel(unit_rows(views[int(at)]), np.asarray(own["rows"]))
            total, shares = total + share * (kernel @ np.asarray(own["coefficients"])), shares + share
        return total / np.maximum(shares, 1e-30)

    def _kernel(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        squares = np.square(left).sum(axis=1)[:, None] + np.square(right).sum(axis=1) - 2 * left @ right.T
        return np.exp(-np.maximum(squares, 0) / self.width)
