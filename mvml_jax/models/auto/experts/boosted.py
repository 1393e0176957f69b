"""Boosted trees for each label. They find thresholds, and what a few columns say together."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import expit, logit

from mvml_jax.data.batch import Batch
from mvml_jax.models import boosting
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, from_logits
from mvml_jax.models.threads import on_all_cores

_SETTINGS = {"min_data_in_leaf": 5, "feature_fraction": 0.5, "lambda_l2": 1.0, "max_delta_step": 3.0}
_STRIDE = 10
_MOST_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class Boosted(Expert):
    """A LightGBM model for each label and inner fold. New rows get the mean of the folds' logits.

    Attributes:
        rate: The learning rate.
        rounds: The most trees in a model. A label's folds stop together, once their held-out loss no longer falls.
        width: The most columns that a model reads: those that bear most on its label, outside its fold.
            Few rows can choose among fewer columns, and support fewer and smaller trees, so the limits fall with them.
    """

    rate: float = 0.15
    rounds: int = 200
    width: int = 192

    def price(self, task: Task) -> float:
        cells = min(len(task), _MOST_ROWS) * (50 + min(task.columns().shape[1], self._width(task)))
        return task.targets.shape[1] * (0.05 + 2.5e-7 * cells)

    def probe(self, task: Task) -> np.ndarray:
        return Boosted(rate=0.25, rounds=30, width=64).fit(task).scores

    def fit(self, task: Task) -> Opinion:
        table, generator = task.columns(), task.run.generator(1)
        folds = [(np.sort(generator.permutation(outside)[:_MOST_ROWS]), inside) for outside, inside in task.folds]
        columns = [table.best(outside, task.targets[outside], self._width(task)) for outside, _ in folds]
        logits = np.tile(logit(task.given.rates()), (len(task), 1))
        offsets, most_rounds = logits[0].copy(), min(self.rounds, max(40, len(task) // 21))
        shared = _SETTINGS | {
            "learning_rate": self.rate,
            "num_leaves": int(np.clip(len(task) // 200, 6, 12)),
            "max_bin": int(np.clip(2 * len(task) // table.shape[1], 31, 255)),
        }
        # Where every model reads every column, the columns are binned once.
        narrow = table.shape[1] <= self._width(task)
        whole: Any = boosting.binned(table[np.arange(len(task))], shared) if narrow else None

        def grow(label: int) -> list[boosting.Trees]:
            labels, known = task.given.labels[:, label], task.given.known[:, label]
            boosters, held_out = [], []
            for at, (outside, inside) in enumerate(folds):
                rows, own = outside[known[outside]], columns[at][label]
                if 0 < labels[rows].sum() < len(rows):
                    data = whole.subset(rows.tolist()) if narrow else boosting.binned(table.take(rows, own), shared)
                    settings = shared | {"seed": task.run.seed + at}
                    boosters.append(boosting.new_booster(data, labels[rows], task.weights[rows], settings))
                    held_out.append((inside, table.take(inside, own), own))
            if not boosters:
                return []
            rounds, logits[:, label] = _boost(
                most_rounds, boosters, held_out, logits[:, label], labels, known * task.weights
            )
            offsets[label] = 0
            return [
                boosting.trees_of(booster, rounds, own, label, 1 / len(boosters))
                for booster, (_, _, own) in zip(boosters, held_out, strict=True)
            ]

        trees = [own for grown in on_all_cores(grow, range(len(offsets))) for own in grown]
        return Opinion(boosting.packed(trees, offsets), expit(logits), from_logits(logits[task.asked], np))

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        return from_logits(boosting.logits(state, batch), jnp)

    def _width(self, task: Task) -> int:
        return min(self.width, max(60, len(task) // 14))


def _boost(
    most: int, boosters: list[Any], held_out: list[Any], prior: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[int, np.ndarray]:
    """Add trees to all folds of a label. Returns the best count, and the held-out logits at it."""

    def loss_of(logits: np.ndarray) -> float:
        return weights @ np.logaddexp(0, np.where(labels, -logits, logits))

    # A label that the trees separate would gain the same share of its loss for ever.
    logits, best, negligible = prior.copy(), (np.inf, 0, prior), 0.001 * loss_of(prior)
    for inside, _, _ in held_out:
        logits[inside] = 0
    for done in range(0, most, _STRIDE):
        for booster, (inside, features, _) in zip(boosters, held_out, strict=True):
            before = booster.current_iteration()
            for _ in range(_STRIDE):
                booster.update()
            if booster.current_iteration() > before:
                logits[inside] += booster.predict(features, before, raw_score=True, num_threads=1)
        if (loss := loss_of(logits)) < best[0] * 0.998 - negligible:
            best = loss, done + _STRIDE, logits.copy()
        elif done >= best[1] * 1.1:
            break
    return best[1:]
