"""What the rest of a row's candidates say about how likely one more candidate is to be false."""

import numpy as np
import scipy
from jaxtyping import Float

from mvml_jax.noise.annotations import Annotations

_PENALTY = 2.0


class RowNoise:
    """False candidates may come in step with a row's true labels, in bursts, or independently. This learns which.

    Take one candidate out of a row. It is either a true label, drawn in proportion to the held-out odds, or a
    false one, drawn evenly. A logistic regression on the candidates that are left gives the share of each, by
    maximum likelihood. As the count of candidates is taken as given, a rule that fixes it cannot mislead.
    """

    def __init__(self, probabilities: Float[np.ndarray, "rows labels"], given: Annotations) -> None:
        clues, odds, even = self._clues(probabilities, given)
        taken = given.labels & ~given.trusted[:, None]
        design = np.stack([np.broadcast_to(clue, taken.shape)[taken] for clue in clues], axis=1).astype(float)
        self.mean = design.mean(axis=0) if len(design) else np.zeros(len(clues))
        design = np.column_stack([np.ones(len(design)), design - self.mean])
        own, all_odds = np.log((odds / given.false_rates[:, None])[taken]), np.log(even[taken])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            shift = design @ weights
            value = np.logaddexp(0, all_odds + shift) - np.logaddexp(0, own + shift)
            slope = scipy.special.expit(all_odds + shift) - scipy.special.expit(own + shift)
            return value.sum() + _PENALTY * weights @ weights / 2, slope @ design + _PENALTY * weights

        self.weights = scipy.optimize.minimize(loss, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x

    @staticmethod
    def _clues(probabilities: np.ndarray, given: Annotations) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Clues that leave each entry out, its odds, and the odds that a further candidate is true."""
        probabilities = np.clip(probabilities, 1e-6, 0.99)
        odds = probabilities / (1 - probabilities)

        def of_others(values: np.ndarray) -> np.ndarray:
            return np.maximum(values.sum(axis=1, keepdims=True, dtype=np.float32) - values, 0)

        free = given.known & ~given.labels
        count = of_others(given.labels) + 1
        true = of_others(given.posterior(probabilities) * given.labels)
        even = (of_others(odds * free) + odds) / (given.false_rates[:, None] * (of_others(free) + 1))
        return [np.log(even), np.log(count), 1 / count, true / count, np.log(true + 0.3)], odds, even

    def shift(self, probabilities: Float[np.ndarray, "rows labels"], given: Annotations) -> np.ndarray:
        """What each row's other candidates add to an entry's log odds. It is 0 in unknown and trusted entries."""
        clues = zip(self.weights[1:], self._clues(probabilities, given)[0], self.mean, strict=True)
        shift = self.weights[0] + sum(weight * (clue - mean) for weight, clue, mean in clues)
        return np.where(given.known & ~given.trusted[:, None], shift, 0).astype(np.float32)
