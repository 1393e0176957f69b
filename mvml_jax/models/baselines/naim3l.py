"""NAIM3L (Li and Chen, TPAMI 2021): predictions of high rank over all rows, and of low rank within each label."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from jaxtyping import Float

from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError
from mvml_jax.models.base import static
from mvml_jax.models.baselines.least_squares import LeastSquares, Rows, Size, lowered, unit_rows, with_singular_values

_START = 40
_LEAST_SQUARED_VALUE = 0.005
_TOLERANCE = 1e-4


class NAIM3L(LeastSquares):
    """A baseline for missing views and missing labels. A row's score is the mean over its views.

    X has a block of columns for each view, and a row for each view that a row has. With labels Y of 1 and -1, it
    minimises `|XW - Y|^2 / 2` over the known entries, plus `structure (sum_k |X_k W|_nuclear - |XW|_nuclear)`.
    X_k is the rows known to have label k.

    Attributes:
        structure: The weight of the two ranks (the paper's lambda).
        stiffness: The inverse step of the alternating directions (its mu).
        components: The principal components kept of each view.
        rounds: The most rounds.
    """

    structure: float = 0.4
    stiffness: float = 5.0
    components: int = static(50)
    rounds: int = static(200)

    def check(self) -> None:
        super().check()
        if not min(self.stiffness, self.components, self.rounds) > 0:
            raise InputError("naim3l needs stiffness, components and rounds above 0.")

    def cost(self, size: Size) -> tuple[float, float]:
        rows, views, features, labels, positives = size
        values, columns = views * (rows + positives) * labels, min(features, views * self.components) + views
        each_round = values * (20 * labels + 10 * self.components) + columns**2 * labels
        return 6 * values + 4 * columns**2, self.rounds * each_round + 10 * columns**3

    def solve(self, training: Rows, validation: Rows, run: Run) -> dict[str, Any]:
        seen = {str(at): has for at, has in enumerate(training.present.T) if has.any()}
        axes = {at: self._axes(training.views[int(at)][has]) for at, has in seen.items()}
        blocks = [_reduced(training.views[int(at)][has], axes[at]) for at, has in seen.items()]
        rows = np.concatenate([np.flatnonzero(has) for has in seen.values()])
        roots = np.sqrt(training.weights[rows])[:, None]
        features = sp.csr_array(sp.csr_array(sp.block_diag(blocks)) * roots)
        start = run.generator(_START).uniform(-1, 1, (features.shape[1], training.labels.shape[1]))
        maps = self.descend(start, features, roots * (2 * training.labels[rows] - 1), training.known[rows])
        by_view = np.split(maps, np.cumsum([block.shape[1] for block in blocks])[:-1])
        return {at: {"axes": axes[at], "map": own} for at, own in zip(seen, by_view, strict=True)}

    def descend(
        self, maps: np.ndarray, features: sp.csr_array, targets: np.ndarray, known: np.ndarray
    ) -> Float[np.ndarray, "features labels"]:
        """The alternating directions, from the first `maps`."""
        holds = known & (targets > 0)
        holders, ends = np.nonzero(holds.T)[1], holds.sum(axis=0).cumsum()[:-1]
        # The authors' step diverges where many rows have no label. Counting those as well moves no fixed point.
        curvature = np.maximum(self.stiffness * holds.sum(axis=1), 1)
        inverse = np.linalg.pinv((features.T @ (features * curvature[:, None])).toarray(), 1e-10, hermitian=True)
        by_label, scores = features[holders].T, features @ maps
        copies, duals = np.zeros((2, len(holders), known.shape[1]))
        for _ in range(self.rounds):
            spread = with_singular_values(scores, lambda values: values**2 >= _LEAST_SQUARED_VALUE)
            pull = features.T @ (self.structure * spread - known * (scores - targets))
            move = inverse @ (pull + by_label @ (self.stiffness * (copies - scores[holders]) - duals))
            maps = maps + move
            scores, before = features @ maps, copies
            parts = np.split(scores[holders] + duals / self.stiffness, ends)
            copies = np.vstack([lowered(part, self.structure / self.stiffness) for part in parts])
            if max(np.abs(move).max(), np.abs(copies - before).max(initial=0)) < _TOLERANCE:
                break
            duals += self.stiffness * (scores[holders] - copies)
        # Directions that no training row spans would keep their random start.
        return inverse @ (features.T @ (curvature[:, None] * scores))

    def margins(self, solution: Any, views: list[np.ndarray], present: np.ndarray) -> np.ndarray:
        total = sum(
            present[:, [int(at)]] * (_reduced(views[int(at)], np.asarray(own["axes"])) @ np.asarray(own["map"]))
            for at, own in solution.items()
        )
        return total / np.maximum(present[:, list(map(int, solution))].sum(axis=1, keepdims=True), 1)

    def _axes(self, centred: np.ndarray) -> Float[np.ndarray, "width components"]:
        from sklearn.utils.extmath import randomized_svd

        return randomized_svd(centred, min(self.components, *centred.shape), random_state=0)[2].T


def _reduced(view: np.ndarray, axes: np.ndarray) -> np.ndarray:
    return np.column_stack([unit_rows(view @ axes), np.ones(len(view))])
