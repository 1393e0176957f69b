"""LightGBM as most people would run it on a table with several labels: one untuned model for each."""

from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from mvml_jax.data.batch import Batch
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError
from mvml_jax.models import boosting
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.columns import Columns
from mvml_jax.models.common import finished, prior_logits
from mvml_jax.models.fallback import fall_back
from mvml_jax.models.threads import on_all_cores

_SETTINGS = {"min_data_in_leaf": 5, "feature_fraction": 0.5, "lambda_l2": 1.0}


class LightGBM(Method):
    """Boosted trees on each label's known entries. They see all views side by side, and a missing one as empty cells.

    Attributes:
        learning_rate: What each tree's values are multiplied by.
        trees: The trees for each label.
        leaves: The most leaves of a tree, from 2 to 32.
        width: The most columns that a label's trees read: those that bear most on it.
    """

    takes_sparse: ClassVar[bool] = True

    learning_rate: float = 0.06
    trees: int = static(150)
    leaves: int = static(15)
    width: int = static(2500)

    def check(self) -> None:
        if min(self.learning_rate, self.trees, self.width) <= 0 or not 2 <= self.leaves <= 32:
            raise InputError("Give lightgbm a learning_rate, trees and width above 0, and from 2 to 32 leaves.")

    def fit_one(self, views: Views, run: Run) -> Fitted:
        split, rows = run.split, run.split.train
        table, offsets = Columns(views, rows, split.present[rows]), prior_logits(split)
        labels, counted, weights = split.labels[rows], split.counted[rows], split.weights_of(rows)
        columns = table.best(np.arange(len(rows)), np.where(counted, labels - expit(offsets), 0), self.width)
        settings = _SETTINGS | {"learning_rate": self.learning_rate, "num_leaves": self.leaves, "seed": run.seed}

        def grow(label: int) -> boosting.Trees:
            at = np.flatnonzero(counted[:, label])
            data = boosting.binned(table.take(at, columns[label]), settings)
            booster = boosting.new_booster(data, labels[at, label], weights[at], settings)
            for _ in range(self.trees):
                booster.update()
            return boosting.trees_of(booster, self.trees, columns[label], label)

        varying = labels.any(axis=0) & (counted & ~labels).any(axis=0)
        trees = on_all_cores(grow, np.flatnonzero(varying).tolist())
        return finished(self, views, run, jax.device_put(boosting.packed(trees, np.where(varying, 0, offsets))))

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        own = {name: values for name, values in state.items() if name not in ("fallback", "novelty")}
        return fall_back(state, batch, _probabilities(own, batch))


@jax.jit
def _probabilities(state: Any, batch: Batch) -> Array:
    return jax.nn.sigmoid(boosting.logits(state, batch))
