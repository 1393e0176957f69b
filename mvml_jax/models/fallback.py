"""Scores for rows that training did not prepare for: those far from all others, or short of a view or cell."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.novelty import familiarity, fit_novelty
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.jobs import runtime
from mvml_jax.models import absences, blanks
from mvml_jax.models.base import Method


def fit_fallback(
    method: Method, state: Any, views: Views, run: Run, rates: Float[np.ndarray, " labels"]
) -> dict[str, Any]:
    """The entries that `fall_back` needs in a state, for a method that predicts from `state` without them."""
    split = run.split
    fallback: dict[str, Any] = {"rates": rates} | blanks.fit_reliance(views, split, split.train)
    if correction := absences.fit_correction(method, state, views, run):
        fallback["absences"] = correction
    return {"novelty": fit_novelty(views, split.present, split.train), "fallback": fallback}


def fall_back(state: Any, batch: Batch, scores: Float[Any, "rows labels"]) -> Float[Any, "rows labels"]:
    """`scores`, corrected for views that training never lacked, and drawn to the labels' rates in unfamiliar rows.

    A state with no fallback, as in models of format 1, keeps its scores.
    """
    return _fall_back(state["fallback"], state["novelty"], batch, scores) if "fallback" in state else scores


@runtime.sparing_jit
def _fall_back(fallback: Any, novelty: Any, batch: Batch, scores: Array) -> Array:
    if "absences" in fallback:
        scores = absences.corrected(fallback["absences"], batch, scores)
    return drawn_to_rates(fallback | {"novelty": novelty}, batch, scores)


def drawn_to_rates(state: Any, batch: Batch, scores: Float[Array, "rows labels"]) -> Float[Array, "rows labels"]:
    """Scores give way to the state's "rates" in a row with no view, far from all others, or without a label's cells."""
    familiar = familiarity(state["novelty"], batch) if "novelty" in state else batch.present.any(axis=1)
    trust = familiar[:, None] * blanks.kept_share(state, batch)
    return jnp.where(trust > 0, trust * scores, 0) + (1 - trust) * state["rates"]
