"""PARTICLE (Fang and Zhang, AAAI 2019): credible labels by propagation, then pairwise ranking by linear SVMs."""

import itertools
from typing import Any

import numpy as np
import psutil
import scipy.optimize
import scipy.sparse as sp
import sklearn
from jaxtyping import Bool, Float
from scipy.special import expit
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views, blocks
from mvml_jax.errors import InputError
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.common import fit_constants, side_by_side
from mvml_jax.models.fallback import fall_back, fit_fallback

_MOST_ROUNDS = 1000


class Particle(Method):
    """A baseline for candidate labels, in the paper's variant with a virtual label (VLS). It runs on the host.

    Its scores count votes. They rank the labels, and are above 0.5 where a label beats the virtual one, but they
    are not probabilities. Its time grows with the square of the labels, and its memory with that of the rows.

    Attributes:
        neighbours: The rows that each row is rebuilt from.
        spread: The share of a row's confidence that comes from its neighbours (the paper's alpha).
        credibility: The confidence, from 0 to 1 within a row, that makes a candidate credible. The authors use
            0.9; validation rows preferred 0.1.
        cost: The SVMs' C, for rows whose mean squared length is about 1.
    """

    neighbours: int = static(10)
    spread: float = 0.95
    credibility: float = 0.1
    cost: float = 1.0

    def check(self) -> None:
        if not (self.neighbours > 1 and 0 <= self.spread < 1 and 0 <= self.credibility <= 1 and self.cost > 0):
            raise InputError("particle needs neighbours above 1, spread and credibility from 0 to 1, and cost above 0.")

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split, rows = run.split, run.split.train
        width = sum(view.shape[1] for view in views)
        if (needed := 4 * len(rows) * (3 * len(rows) + 4 * width)) > psutil.virtual_memory().available:
            return Fitted(run, None, failure=f"{len(rows)} rows need {needed / 1e9:.0f} GB of memory. Use fewer.")
        constants = fit_constants(views, split)
        features = _features(constants, gather(views, split.present, rows))
        gram, candidates = features @ features.T, split.labels[rows]
        credible = np.where(split.trusted[rows, None], candidates, self.credible_labels(gram, candidates))
        false = split.counted[rows] & ~candidates
        machines = self._rank(gram, credible, false, split.weights_of(rows))
        state = {"constants": constants, "features": features, **machines}
        return Fitted(run, state | fit_fallback(self, state, views, run, expit(constants["prior"])))

    def credible_labels(
        self, gram: Float[np.ndarray, "rows rows"], candidates: Bool[np.ndarray, "rows labels"]
    ) -> Bool[np.ndarray, "rows labels"]:
        """The candidates that a row's neighbours support after propagation, and always its best one."""
        rows, count = len(gram), min(self.neighbours, len(gram) - 1)
        if count < 2:
            return candidates
        lengths = gram.diagonal()
        search = NearestNeighbors(n_neighbors=count, metric="precomputed")
        distances, nearest = search.fit(np.sqrt(np.maximum(lengths + (lengths[:, None] - 2 * gram), 0))).kneighbors()

        def graph(weights: Any) -> sp.csr_array:
            return sp.csr_array((np.ravel(weights), nearest.ravel(), np.arange(rows + 1) * count), shape=gram.shape)

        spreading = graph(_shares(np.array([_rebuilding(gram, row, own) for row, own in enumerate(nearest)])))
        start = confidence = _shares(candidates.astype(np.float32))
        for _ in range(_MOST_ROUNDS):
            before = confidence
            confidence = _shares(candidates * (self.spread * (spreading @ before) + (1 - self.spread) * start))
            if np.abs(confidence - before).max() < 1e-4:
                break
        # Propagation favours the frequent labels, so each label gets back the mass that it started with.
        confidence = _stretched(_shares(confidence.T).T * candidates.sum(axis=0))
        support = _stretched(graph(1 - _shares(distances)) @ confidence)
        best = np.where(candidates, support, -1).argmax(axis=1)[:, None] == np.arange(candidates.shape[1])
        return candidates & ((support >= self.credibility) | best)

    def _rank(
        self, gram: np.ndarray, credible: np.ndarray, false: np.ndarray, weights: np.ndarray
    ) -> dict[str, np.ndarray]:
        """An SVM for each pair of labels, on the rows where one is credible and the other false.

        The virtual label comes last. It is above every false label and below every credible one.
        """
        above, below = (np.pad(mask.T, ((0, 1), (0, 0)), constant_values=True) for mask in (credible, false))
        pairs = np.array(list(itertools.combinations(range(len(above)), 2)))
        biases, accuracies = np.zeros((2, len(pairs)), np.float32)
        supports, coefficients = [], []
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            for at, (first, second) in enumerate(pairs):
                wins = above[first] & below[second]
                rows = np.flatnonzero(wins | (above[second] & below[first]))
                wins = wins[rows]
                if wins.all() or not wins.any():
                    # With one side only, the pair always votes for it; with no row it has no vote.
                    biases[at], accuracies[at] = wins.any(), len(rows) > 0
                    support, coefficient = rows[:0], np.zeros(0)
                else:
                    kernel = gram[np.ix_(rows, rows)]
                    machine = SVC(C=self.cost, kernel="precomputed").fit(kernel, wins, weights[rows])
                    support, coefficient, biases[at] = machine.support_, machine.dual_coef_[0], machine.intercept_[0]
                    right = (kernel[:, support] @ coefficient + biases[at] > 0) == wins
                    accuracies[at] = np.average(right, weights=weights[rows])
                supports.append(rows[support])
                coefficients.append(coefficient)
        # A spare entry ends each list, as a saved array may not be empty.
        return {
            "supports": np.concatenate([*supports, [0]]).astype(np.int32),
            "coefficients": np.concatenate([*coefficients, [0]]).astype(np.float32),
            "starts": np.cumsum([0, *map(len, supports)], dtype=np.int32),
            "pairs": pairs.astype(np.int32),
            "biases": biases,
            "accuracies": accuracies,
        }

    def predict(self, state: Any, batch: Batch) -> Float[Any, "rows labels"]:
        gram = np.asarray(state["features"]) @ _features(state["constants"], batch).T
        pairs, biases, accuracies = (np.asarray(state[name]) for name in ("pairs", "biases", "accuracies"))
        machines = sp.csr_array((state["coefficients"], state["supports"], state["starts"]), (len(pairs), len(gram)))
        labels = len(state["constants"]["prior"])
        votes, members = np.zeros((labels + 1, gram.shape[1])), sp.eye_array(labels + 1, format="csc")
        for block in blocks(len(pairs), gram.shape[1]):
            wins = machines[block] @ gram + biases[block, None] > 0
            for side, won in zip(pairs[block].T, (wins, ~wins), strict=True):
                votes += members[:, side] @ (accuracies[block, None] * won)
        return fall_back(state, batch, (0.5 + (votes[:-1] - votes[-1]).T / (2 * labels)).astype(np.float32))


def _features(constants: Any, batch: Batch) -> np.ndarray:
    features = np.asarray(side_by_side(constants, batch))
    return features / np.float32(np.sqrt(features.shape[1]))


def _rebuilding(gram: np.ndarray, row: int, neighbours: np.ndarray) -> np.ndarray:
    """The non-negative weights with which the neighbours best rebuild the row, from inner products alone."""
    among = gram[np.ix_(neighbours, neighbours)].astype(np.float64)
    # The ridge keeps the factor defined where neighbours repeat.
    factor = np.linalg.cholesky(among + (1e-5 * among.trace() + 1e-12) * np.eye(len(among)))
    return scipy.optimize.nnls(factor.T, np.linalg.solve(factor, gram[row, neighbours]))[0]


def _shares(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.sum(axis=1, keepdims=True), 1e-30)


def _stretched(values: np.ndarray) -> np.ndarray:
    return (values - values.min(axis=1, keepdims=True)) / np.maximum(np.ptp(values, axis=1, keepdims=True), 1e-30)
