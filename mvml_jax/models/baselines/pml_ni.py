"""PML-NI (Xie and Huang, TPAMI 2021): a low-rank map to the true labels, and a sparse one to the false."""

from typing import Any

import numpy as np

from mvml_jax.models.base import static
from mvml_jax.models.baselines.least_squares import Ridge, Rows, Size, lowered


class PMLNI(Ridge):
    """A baseline for candidate labels.

    It minimises `|Y - X (U + V)|^2 / 2 + penalty |U + V|^2 / 2 + low_rank |U|_nuclear + sparsity |V|_1` over the
    known entries, by alternating directions, and scores with U.

    Attributes:
        low_rank: The weight of the true labels' nuclear norm (the paper's beta).
        sparsity: The weight of the false labels' absolute sum (its gamma).
        rounds: The most rounds.
    """

    low_rank: float = 0.5
    sparsity: float = 0.5
    rounds: int = static(500)

    def cost(self, size: Size) -> tuple[float, float]:
        rows, _, features, labels, _ = size
        rank = min(rows, features)
        each_round = labels * (2 * rank * (features + rows) + 10 * features * min(features, labels))
        return 6 * rank**2 + 8 * labels * (rows + features), 10 * rows * features * rank + self.rounds * each_round

    def coefficients(self, training: Rows, factors: Any, penalty: float) -> np.ndarray:
        left, values, right = factors
        values, roots = values[:, None], np.sqrt(training.weights)[:, None]
        targets = roots * np.where(training.known, training.labels, training.rates)
        pull = values * (left.T @ targets)
        true, false, dual = np.zeros((3, right.shape[1], targets.shape[1]))
        step = 1e-4
        for _ in range(self.rounds):
            anchor = (step * (true + false) + dual) / (penalty + step)
            spanned = right @ anchor
            along = (pull + (penalty + step) * spanned) / (values**2 + penalty + step)
            both = anchor + right.T @ (along - spanned)
            if not training.known.all():
                # An unknown entry takes its own prediction, and so in the end costs nothing.
                pull = values * (left.T @ np.where(training.known, targets, left @ (values * along)))
            before, true = true, lowered(both - false - dual / step, self.low_rank / step)
            false = both - true - dual / step
            false -= false.clip(-self.sparsity / step, self.sparsity / step)
            length = np.linalg.norm(both)
            if settled := step * np.linalg.norm(true - before) <= 1e-5 * length:
                step = min(1.1 * step, 1e10)
            dual += step * (true + false - both)
            if settled and np.linalg.norm(true + false - both) <= 1e-7 * length:
                break
        return true
