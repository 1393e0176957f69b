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
from mvml_jax.models import decisions, reviewing
from mvml_jax.models.base import Fitted, Method
from mvml_jax.models.encoded import held_out_afresh
from mvml_jax.noise.model import NoiseModel

_RANGE_ROWS = 50_000


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """A Model with the data and the run that made it. `fitted` has no state: that is the model's."""

    model: Model
    data: Dataset
    fitted: Fitted

    @functools.cached_property
    def held_out(self) -> Float[np.ndarray, "rows labels"]:
        """Each row's scores from a fit that did not learn from its group, before any calibration by verdicts."""
        if self.fitted.held_out is not None:
            return self.fitted.held_out
        return dataclasses.replace(self.model.rules, calibration=()).apply(self._ask(self.model.method.held_out))

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, "rows labels"]:
        """The probability that each label of each row is true, given the labels, the scores and the verdicts."""
        return self.noise_model().confidence()

    @functools.cached_property
    def whole_run(self) -> Run:
        """The run with the labels and verdicts of all rows, those too that it could not learn from."""
        run, data = self.fitted.run, self.data
        seen = np.isin(np.arange(len(data)), np.concatenate([run.split.train, run.split.validation]))[:, None]
        masks = np.where(seen, run.split.labels, data.labels), np.where(seen, run.split.known, data.known)
        labels, known = data.verdicts.applied(*masks)
        split = dataclasses.replace(run.split, labels=labels, known=known, verdicts=data.verdicts)
        return dataclasses.replace(run, split=split)

    def noise_model(self) -> NoiseModel:
        """The noise model of the training rows. A user's method with its own `confidence` gives it the evidence."""
        method = self.model.method
        own = not type(method).confidence.__module__.startswith("mvml_jax.")
        scores = self._own_confidence if own else self.held_out
        return reviewing.noise_model(method, self.whole_run, scores)

    def with_data(self, data: Dataset) -> "Training":
        """For the same rows with more verdicts. The model stays as it is."""
        return Training(self.model, data, dataclasses.replace(self.fitted, held_out=self.held_out))

    def reviewed(self, objective: decisions.Objective | None) -> "Training":
        """With a model whose scores and thresholds follow the verdicts. Nothing is fitted again."""
        if not self.data.verdicts.answered:
            return self
        model, whole = self.model, dataclasses.replace(self.fitted, run=self.whole_run)
        rules, thresholds = reviewing.decided(model.method, whole, self.held_out, model.rules, objective)
        model = dataclasses.replace(model, rules=rules, thresholds=thresholds)
        return dataclasses.replace(self.with_data(self.data), model=model)

    @functools.cached_property
    def _own_confidence(self) -> np.ndarray:
        return self._ask(self.model.method.confidence)

    @compile_cache.in_use()
    def _ask(self, question: Any) -> np.ndarray:
        fitted = dataclasses.replace(self.fitted, state=self.model.device_state)
        if fitted.held_out is None and self.model.encoding.saw_labels:
            fitted = held_out_afresh(self.model.method, self.data, fitted)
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
    if encoding.saw_labels:
        fitted = held_out_afresh(method, data, fitted) if objective else dataclasses.replace(fitted, held_out=None)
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
    return Training(model, data, dataclasses.replace(fitted, state=None)).reviewed(objective)
