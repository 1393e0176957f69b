"""The anchor: one logistic regression on the combiner's probabilities and the experts' own.

With few rows or a weak signal, much of what the combiner learns is chance. The anchor has only a few weights to learn,
and none of those on a score may be negative, so there it takes over.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from mvml_jax.data.views import thinned
from mvml_jax.noise.annotations import Annotations

_MOST_ENTRIES = 2**18
_SMALLEST = 1e-7


def fit_anchor(
    scores: Sequence[Float[np.ndarray, "rows labels"]],
    rates: Float[np.ndarray, " labels"],
    given: Annotations,
    weights: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, " terms"]:
    """The weights under which the given entries are likeliest. `scores` are held out, and the combiner's are first."""
    rows = thinned(np.arange(len(weights)), 1 + _MOST_ENTRIES // len(rates))
    known, terms = given.known[rows], _terms([own[rows] for own in scores], rates, np)
    table = np.array([np.broadcast_to(term, known.shape)[known] for term in terms], float)
    prior, design, counts = table[0], table[1:], np.repeat(weights[rows], known.sum(axis=1))
    if_true, if_false = (own[known] for own in given[rows].likelihoods())

    def loss(anchor: np.ndarray) -> tuple[float, np.ndarray]:
        true = scipy.special.expit(prior + anchor @ design)
        likelihood = true * if_true + (1 - true) * if_false + 1e-12
        errors = counts * (true - true * if_true / likelihood)
        return anchor @ anchor / 2 - counts @ np.log(likelihood), design @ errors + anchor

    bounds = [(0, 1), *[(0, 2)] * (len(scores) - 1), (None, None), (None, None)]
    found = scipy.optimize.minimize(loss, np.eye(len(design))[0], jac=True, bounds=bounds, options={"ftol": 1e-7})
    return found.x.astype(np.float32)


def anchored(anchor: Any, scores: Sequence[Any], rates: Any, xp: Any) -> Float[Any, "rows labels"]:
    """The probabilities whose logits are a weighted sum of the scores' and the rates'."""
    prior, *terms = _terms(scores, rates, xp)
    return 1 / (1 + xp.exp(-sum((weight * term for weight, term in zip(anchor, terms, strict=True)), prior)))


def _terms(scores: Sequence[Any], rates: Any, xp: Any) -> list[Any]:
    """The rates' logits, what each score adds to them, and two terms that let the true rates differ from the given."""

    def logit(values: Any, floor: Any) -> Any:
        return xp.log((values + floor) / (1 - values + floor))

    # A ridge's score of 0 is no certainty, so the experts have a higher floor.
    prior, floor = logit(rates, _SMALLEST), rates * (1 - rates) / 100 + _SMALLEST
    experts = [logit(own, floor) - logit(rates, floor) for own in scores[1:]]
    return [prior, logit(scores[0], _SMALLEST) - prior, *experts, prior - prior.mean(), xp.ones_like(prior)]
