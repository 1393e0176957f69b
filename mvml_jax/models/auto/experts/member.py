"""Any Method as an expert."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from mvml_jax.data.batch import Batch
from mvml_jax.data.protocols import inner_split
from mvml_jax.errors import InputError
from mvml_jax.models import registry
from mvml_jax.models.arrays import densely
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, from_logits
from mvml_jax.models.base import Method


@dataclasses.dataclass(frozen=True)
class Member(Expert):
    """The method is fitted once on the run's split, and once more without each inner fold."""

    pure: ClassVar[bool] = False
    method: Method

    def fit(self, task: Task) -> Opinion:
        run, generator = task.run, task.run.generator(4)
        folds = {
            dataclasses.replace(
                run, setting={}, split=inner_split(run.split, np.unique(task.rows[inside]), generator)
            ): inside
            for _, inside in task.folds
        }
        scores, state = np.empty(task.targets.shape, np.float32), None
        for fitted in self.method.fit(task.views, [dataclasses.replace(run, setting={}), *folds]):
            if fitted.failure:
                raise InputError(f"The member {type(self.method).__name__} failed: {fitted.failure}")
            if fitted.run not in folds:
                state = fitted.state
                continue
            # A row and its copy differ in their views, so they are scored apart.
            inside = folds[fitted.run]
            for at in filter(len, np.split(inside, [np.searchsorted(inside, len(run.split.learnable))])):
                present = run.split.present.copy()
                present[task.rows[at]] = task.present[at]
                scores[at] = self.method.scores(fitted.state, task.views, present, task.rows[at])
        return Opinion(state, scores, _clues(scores[task.asked]))

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        if not self.method.takes_sparse:
            batch = Batch(tuple(np.asarray(densely(view)) for view in batch.views), batch.present)
        return _clues(np.asarray(self.method.predict(state, batch), np.float32))


def members_of(setting: Any) -> dict[str, Member]:
    """The experts that the setting `members` gives: Methods, or text such as "dcl:hidden=64:epochs=20+rehc"."""
    members: dict[str, Member] = {}
    given = (
        setting.split("+") if isinstance(setting, str) else setting if isinstance(setting, list | tuple) else [setting]
    )
    for item in (item for item in given if not isinstance(item, str) or item):
        name, *pairs = item.split(":") if isinstance(item, str) else [item]
        method = registry.create(name, dict(pair.partition("=")[::2] for pair in pairs))
        key = f"member_{registry.name_of(method)}"
        members[f"{key}_{len(members) + 1}" if key in members else key] = Member(method)
    return members


def _clues(scores: np.ndarray) -> Evidence:
    return from_logits(logit(np.clip(scores, 1e-6, 1 - 1e-6)), np)
