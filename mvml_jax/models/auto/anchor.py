"""The last word: the combiner's probabilities, drawn towards a plain blend of the experts as far as that pays.

With few rows or a weak signal, much of what the combiner learns is chance, and the blend has almost nothing to learn.
"""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from mvml_jax.data.views import thinned
from mvml_jax.noise.annotations import Annotations

_MOST_ENTRIES = 2**18
_SMALLEST = 1e-7


def fit_anchor(
    combined: Float[np.ndarray, "rows labels"],
    blended: Float[np.ndarray, "rows labels"],
    rates: Float[np.ndarray, " labels"],
    given: Annotations,
    weights: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, " 4"]:
    """The weights for `anchored` under which the given entries are likeliest. Both scores must be held out."""
    rows = thinned(np.arange(len(combined)), 1 + _MOST_ENTRIES // len(rates))
    known = given.known[rows]
    prior, *terms = (
        np.broadcast_to(own, known.shape)[known] for own in _terms(combined[rows], blended[rows], rates, np)
    )
    design, counts = np.array(terms, float), np.repeat(weights[rows], known.sum(axis=1))
    if_true, if_false = (own[known] for own in given[rows].likelihoods())

    def loss(anchor: np.ndarray) -> tuple[float, np.ndarray]:
        true = scipy.special.expit(prior + anchor @ design)
        likelihood = true * if_true + (1 - true) * if_false + 1e-12
        errors = counts * (true - true * if_true / likelihood)
        return anchor @ anchor / 2 - counts @ np.log(likelihood), design @ errors + anchor

    bounds = [(0, 1), (0, 2), (None, None), (None, None)]
    found = scipy.optimize.minimize(loss, [0.5, 0.5, 0, 0], jac=True, bounds=bounds, options={"ftol": 1e-6})
    return found.x.astype(np.float32)


def anchored(anchor: Any, combined: Any, blended: Any, rates: Any, xp: Any) -> Float[Any, "rows labels"]:
    """The probabilities whose logits are a weighted sum of the two scores' and the rates'."""
    prior, *terms = _terms(combined, blended, rates, xp)
    return 1 / (1 + xp.exp(-sum((weight * term for weight, term in zip(anchor, terms, strict=True)), prior)))


def _terms(combined: Any, blended: Any, rates: Any, xp: Any) -> list[Any]:
    """The rates' logits, what each score adds to them, and two terms that let the true rates differ from the given."""

    def logit(scores: Any, floor: Any) -> Any:
        return xp.log((scores + floor) / (1 - scores + floor))

    # A ridge's score of 0 is no certainty, so the blend has a higher floor.
    prior, floor = logit(rates, _SMALLEST), rates * (1 - rates) / 100
    added = [logit(combined, _SMALLEST) - prior, logit(blended, floor) - logit(rates, floor)]
    return [prior, *added, prior - prior.mean(), xp.ones_like(prior)]
