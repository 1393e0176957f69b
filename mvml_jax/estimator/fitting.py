"""Fitting one model on all of the data, and what the fit knows of its training rows."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from mvml_jax import encoders
from mvml_jax.data.dataset import Dataset, layout_of
from mvml_jax.data.novelty import fit_novelty
from mvml_jax.data.protocols import training_split
from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError, listed
from mvml_jax.estimator.model import Model, finite
from mvml_jax.jobs import compile_cache
from mvml_jax.models import decisions
from mvml_jax.models.base import Fitted, Method

_RANGE_ROWS = 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """A Model with the data and the run that made it. `fitted` has no state: that is the model's."""

    model: Model
    data: Dataset
    fitted: Fitted

    @functools.cached_property
    def held_out(self) -> Float[np.ndarray, "rows labels"]:
        """Each row's scores from a fit that did not learn from its group."""
        return self.model.rules.apply(self._ask(self.model.method.held_out))

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, "rows labels"]:
        """The probability that each label of each row is true, from evidence that leaves that label out."""
        if type(self.model.method).confidence is Method.confidence:
            return self.held_out
        return self._ask(self.model.method.confidence)

    @compile_cache.in_use()
    def _ask(self, question: Any) -> np.ndarray:
        fitted = dataclasses.replace(self.fitted, state=self.model.device_state)
        return finite(np.asarray(question(self.model.encoded(self.data).views, fitted)))


def training_run(data: Dataset, seed: int, duplicates: str = "grouped") -> Run:
    """The run that fits a model on all of `data`. It raises InputError if there is nothing to learn from."""
    if not data.label_names:
        raise InputError("The data has no labels. Name their columns, file or variable with --labels.")
    if seed < 0:
        raise InputError(f"The seed is {seed}; give 0 or more.")
    return Run(training_split(data, seed, duplicates), seed)


@compile_cache.in_use()
def fit(data: Dataset, method: Method, run: Run, objective: decisions.Objective | None = None) -> Training:
    """Fit a method on the run from `training_run`. An objective sets the thresholds from held-out scores."""
    encoding = encoders.fit(data, run.split, method)
    views = encoding.apply(data).views
    [fitted] = method.fit(views, [run])
    if fitted.failure:
        raise InputError(f"The fit failed: {fitted.failure}")
    rules, held_out = decisions.Rules.of(run.split), None
    if objective or fitted.held_out is not None:
        held_out = rules.apply(finite(method.held_out(views, fitted)))
        fitted = dataclasses.replace(fitted, held_out=held_out)
    thresholds = decisions.thresholds(fitted, objective, held_out)
    notes = [*encoding.notes, *fitted.notes, *rules.notes(data.label_names)]
    if left_out := int((~data.present.any(axis=1)).sum()):
        notes.append(f"{left_out:,} rows have no view, and were left out of training.")
    if silent := [data.label_names[at] for at in np.flatnonzero(thresholds >= 1) if at not in rules.unannotated]:
        reach = f", or cannot reach {objective}" if objective and objective.kind == "precision" else ""
        notes.append(f"These labels have no positive in training{reach}, so they are never flagged: {listed(silent)}.")
    state = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, fitted.state)
    sample = run.split.learnable[:: 1 + len(data) // _RANGE_ROWS]
    novelty = fit_novelty(views, data.present, sample)
    model = Model(method, state, thresholds, data.label_names, layout_of(data), tuple(notes), rules, encoding, novelty)
    return Training(model, data, dataclasses.replace(fitted, state=None))
