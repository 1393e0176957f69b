"""A fitted model, and the fit that it came from."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import training_split
from mvml_jax.data.schema import Layout
from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError
from mvml_jax.jobs import runtime
from mvml_jax.models.base import Fitted, Method


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """All that predicting needs. `state` is on the host, and is copied to the device on first use."""

    method: Method
    state: Any
    thresholds: Float[np.ndarray, " labels"]
    label_names: tuple[str, ...]
    layout: Layout
    notes: Sequence[str] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def _device_state(self) -> Any:
        runtime.configure()
        return _on_device(self.state)

    def scores(self, data: Dataset) -> Float[np.ndarray, "rows labels"]:
        """Each label's probability, for data with the model's views."""
        data = self.layout.conform(data)
        return _finite(self.method.scores(self._device_state, data.views, data.present, np.arange(len(data))))


@dataclasses.dataclass(frozen=True, eq=False)
class Training:
    """A Model with the data and the run that made it, which an audit needs."""

    model: Model
    data: Dataset
    fitted: Fitted

    @functools.cached_property
    def confidence(self) -> Float[np.ndarray, "rows labels"]:
        """The probability that each label of each row is true, from evidence that leaves that label out."""
        fitted = dataclasses.replace(self.fitted, state=self.model._device_state)
        return _finite(np.asarray(self.model.method.confidence(self.data.views, fitted)))


def training_run(data: Dataset, seed: int) -> Run:
    """The run that fits a model on all of `data`. It raises InputError if there is nothing to learn from."""
    if not data.label_names:
        raise InputError("The data has no labels. Name their columns, file or variable with --labels.")
    if seed < 0:
        raise InputError(f"The seed is {seed}; give 0 or more.")
    return Run(training_split(data, seed), seed)


def fit(data: Dataset, method: Method, run: Run) -> Training:
    """Fit a method on the run from `training_run`."""
    runtime.configure()
    [fitted] = method.fit(data.views, [run])
    if fitted.failure:
        raise InputError(f"The fit failed: {fitted.failure}")
    notes = list(fitted.notes)
    if left_out := int((~data.present.any(axis=1)).sum()):
        notes.append(f"{left_out:,} rows have no view, and were left out of training.")
    state = jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, fitted.state)
    thresholds = np.full(len(data.label_names), fitted.thresholds, np.float32)
    model = Model(method, state, thresholds, data.label_names, Layout.of(data), tuple(notes))
    return Training(model, data, dataclasses.replace(fitted, state=None))


def _on_device(state: Any) -> Any:
    """Arrays go to the device, unless that would narrow them. Other objects, as a wrapped estimator has, stay."""

    def place(leaf: Any) -> Any:
        fits = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "buif" and leaf.itemsize <= 4
        return jax.device_put(leaf) if fits else leaf

    return jax.tree.map(place, state)


def _finite(scores: np.ndarray) -> np.ndarray:
    for row in np.flatnonzero(~np.isfinite(scores).all(axis=1))[:1]:
        raise InputError(f"The model's scores are not finite in row {row + 1:,}. Check that row for extreme values.")
    return scores
