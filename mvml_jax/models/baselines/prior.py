"""The floor of every table: the labels' rates, whatever the features."""

from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from mvml_jax.data.batch import Batch
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.models.base import Fitted, Method
from mvml_jax.models.common import best_threshold, prior_logits


class Prior(Method):
    """Gives every row each label's rate among the known training entries."""

    def fit_one(self, views: Views, run: Run) -> Fitted:
        state = {"rates": expit(prior_logits(run.split))}
        return Fitted(run, state, best_threshold(self, state, views, run.split))

    def predict(self, state: Any, batch: Batch) -> Float[np.ndarray, "rows labels"]:
        return np.tile(state["rates"], (len(batch.present), 1))
