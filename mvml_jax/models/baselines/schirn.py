"""Schirn (Si and others, 2025): few false candidates, and predictions that keep a high rank."""

from typing import Any, ClassVar

import numpy as np

from mvml_jax.models.base import static
from mvml_jax.models.baselines.least_squares import PENALTIES, Ridge, Rows, Size, lowered


class Schirn(Ridge):
    """A baseline for candidate labels.

    It minimises `|XW - (Y - E)|^2 + sparsity |E|_1 - 2 high_rank |XW|_nuclear + penalty |W|^2` over the known
    entries, by alternating directions. E marks the false candidates, and has none in a trusted row.

    Attributes:
        sparsity: The cost of calling a candidate false (the paper's alpha).
        high_rank: The reward for the predictions' nuclear norm (its beta).
        rounds: The count of rounds.
    """

    revision: ClassVar[int] = 2

    sparsity: float = 0.5
    high_rank: float = 0.04
    rounds: int = static(100)

    def cost(self, size: Size) -> tuple[float, float]:
        rows, _, features, labels, _ = size
        rank = min(rows, features)
        each_round = rows * labels * (2 * rank + 10 * min(rows, labels))
        return 6 * rank**2 + 8 * labels * (rows + features), 10 * rows * features * rank + self.rounds * each_round

    def penalties(self, best_for_ridge: float) -> np.ndarray:
        """Low scores remove candidates, and ridge's best penalty may remove all, so lower ones are tried too."""
        return PENALTIES[best_for_ridge >= PENALTIES]

    def coefficients(self, training: Rows, factors: Any, penalty: float) -> np.ndarray:
        left, values, right = factors
        values, roots = values[:, None], np.sqrt(training.weights)[:, None]
        doubtful = training.labels & ~training.trusted[:, None]
        # `copy` stands for XW in the two terms that have no closed form beside the penalty.
        copy, dual = roots * np.ones((2, *doubtful.shape))
        along, step = np.zeros((len(values), doubtful.shape[1])), 1e-4
        for _ in range(self.rounds):
            along = values / (2 * penalty + step * values**2) * (left.T @ (step * copy - dual))
            scores = left @ (values * along)
            false = doubtful & (1 - copy / roots > (1 + self.sparsity) / 2)
            # An unknown entry takes its own prediction, and so in the end costs nothing.
            targets = np.where(training.known, roots * (training.labels & ~false), scores)
            copy = lowered((2 * targets + dual + step * scores) / (2 + step), -2 * self.high_rank / (2 + step))
            dual += step * (scores - copy)
            step = min(1.1 * step, 10)
        return right.T @ along
