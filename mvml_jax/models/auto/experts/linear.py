"""Logistic regression on all views together. It keeps sparse words sparse, and bends with a table's columns."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from mvml_jax.data.batch import Batch
from mvml_jax.data.views import DEVICE_VALUES, blocks, stays_sparse
from mvml_jax.models.arrays import product
from mvml_jax.models.auto.experts.linear_features import fit_features, new_features
from mvml_jax.models.auto.experts.logistic import Regressions
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, from_logits

_PENALTIES = (1.0, 0.3, 0.1, 0.03)
_SEARCHED_LABELS, _SEARCHED_POSITIVES = (10, 48), 800
_MOST_DENSE_VALUES = 4 * DEVICE_VALUES


@dataclasses.dataclass(frozen=True)
class Linear(Expert):
    """A model for each label and inner fold, with one penalty that held-out rows choose. New rows get their mean.

    In a view of words, or of anything as sparse, a word that comes with the label more or less often than chance has it
    is penalised less. Each label then leans on its own few words, and rare ones are not lost among the rest.

    Attributes:
        steps: The most steps of conjugate gradients.
    """

    steps: int = 20

    def price(self, task: Task) -> float:
        cells = len(task) * sum(task.columns(bundle).shape[1] for bundle in task.bundles)
        if any(map(stays_sparse, task.views)):
            return 0.0
        return np.inf if cells > _MOST_DENSE_VALUES else 5e-9 * task.targets.shape[1] * (500 * len(task) + cells)

    def probe(self, task: Task) -> np.ndarray:
        return Linear(steps=10).fit(task).scores

    def fit(self, task: Task) -> Opinion:
        state, features = fit_features(task)
        count, offsets = task.targets.shape[1], logit(task.given.rates())
        order = task.run.generator(3).permutation(count)
        # The first labels choose the penalty for all. The rarer they are, the more of them it takes.
        positives = task.given.labels.sum(axis=0)[order].cumsum()
        searched = np.clip(np.searchsorted(positives, _SEARCHED_POSITIVES) + 1, *_SEARCHED_LABELS)
        problem = Regressions(task, features, order[:searched])
        tried: list[Any] = []
        for penalty in _PENALTIES:
            fit = problem.solve(penalty, self.steps // 2, tried[-1][2] if tried else None)
            tried.append((problem.quality(fit), penalty, fit))
            if max(tried, key=lambda trial: trial[0]) is not tried[-1]:
                break
        _, penalty, fit = max(tried, key=lambda trial: trial[0])

        logits = np.empty(task.targets.shape, np.float32)
        weights = {name: np.empty((values.shape[1], count), np.float32) for name, values in features.items()}
        rest, widest = order[searched:], max(max(values.shape) for values in features.values())
        for block in [None, *blocks(len(rest), widest * len(task.folds))]:
            if block:
                problem = Regressions(task, features, rest[block])
                fit = problem.solve(penalty, self.steps)
            logits[:, problem.labels] = problem.held_out(fit)
            offsets[problem.labels] += fit.coefficients.sum(axis=0).mean(axis=0)
            for name, own in weights.items():
                own[:, problem.labels] = problem.weights(name, fit.coefficients).mean(axis=1)
        for (kind, views), own in weights.items():
            state[kind][views]["weights"] = own
        return Opinion(state | {"bias": offsets}, expit(logits), from_logits(logits[task.asked], np))

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        terms = (product(features, part["weights"]) for part, features in new_features(state, batch))
        return from_logits(sum(terms, jnp.tile(state["bias"], (len(batch.present), 1))), jnp)
