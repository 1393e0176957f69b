"""A fitted model: all that predicting needs."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from mvml_jax.data.batch import batches
from mvml_jax.data.conform import conform
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.novelty import Novelty, familiarity
from mvml_jax.data.schema import Layout
from mvml_jax.data.views import stays_sparse
from mvml_jax.encoders import Encoding
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.models.base import Method
from mvml_jax.models.decisions import Rules

_familiarity = jax.jit(familiarity)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """All that predicting needs. `state` is on the host, and is copied to the device on first use."""

    method: Method
    state: Any
    thresholds: Float[np.ndarray, " labels"]
    label_names: tuple[str, ...]
    layout: Layout
    notes: Sequence[str] = ()
    rules: Rules = dataclasses.field(default_factory=Rules)
    encoding: Encoding = dataclasses.field(default_factory=Encoding)
    novelty: Novelty | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @functools.cached_property
    def device_state(self) -> Any:
        """The state's arrays on the device, unless that would narrow them. A wrapped estimator's objects stay."""

        def place(leaf: Any) -> Any:
            fits = isinstance(leaf, np.ndarray) and leaf.dtype.kind in "buif" and leaf.itemsize <= 4
            return jax.device_put(leaf) if fits else leaf

        with jax.ensure_compile_time_eval():  # The first use may be under `jit`, whose tracers must not be kept.
            return jax.tree.map(place, self.state)

    def checked_thresholds(self, values: Any) -> Float[np.ndarray, " labels"]:
        """Thresholds from one number, one for each label, or some by name."""
        if hasattr(values, "keys") and all(isinstance(name, str) for name in dict(values)):
            for name in dict(values).keys() - set(self.label_names):
                raise unknown_name("label", name, self.label_names)
            values = [values.get(*old) for old in zip(self.label_names, self.thresholds, strict=True)]
        with contextlib.suppress(TypeError, ValueError):
            thresholds = np.full(len(self.label_names), values, float)
            if ((thresholds >= 0) & (thresholds <= 1)).all():
                return thresholds
        raise InputError(f"Give one threshold from 0 to 1, or one for each of the {len(self.label_names)} labels.")

    def encoded(self, data: Dataset) -> Dataset:
        """Data with the model's columns, as the matrices that its method takes."""
        return self.encoding.apply(conform(data, self.layout))

    def scores(self, encoded: Dataset) -> Float[np.ndarray, "rows labels"]:
        """Each label's probability."""
        scores = self.method.scores(self.device_state, encoded.views, encoded.present, np.arange(len(encoded)))
        return self.rules.apply(finite(scores))

    def unfamiliar(self, encoded: Dataset) -> Bool[np.ndarray, " rows"]:
        """The rows that have no view, or most of whose features lie far outside the range of the training rows."""
        if self.novelty is None:
            raise InputError("This model was saved without the range of its training rows. Fit it again.")
        # A view that was wide and sparse in training has one range for all of its columns.
        sparse = all(
            self.novelty[str(at)]["low"].size == 1 for at, view in enumerate(encoded.views) if stays_sparse(view)
        )
        stream = batches(encoded.views, encoded.present, np.arange(len(encoded)), sparse)
        return np.concatenate([np.asarray(_familiarity(self.novelty, batch))[:count] for count, batch in stream]) < 1


def finite(scores: np.ndarray) -> np.ndarray:
    """The scores, or an InputError that names the first row with one that is not finite."""
    for row in np.flatnonzero(~np.isfinite(scores).all(axis=1))[:1]:
        raise InputError(f"The model's scores are not finite in row {row + 1:,}. Check that row for extreme values.")
    return scores
