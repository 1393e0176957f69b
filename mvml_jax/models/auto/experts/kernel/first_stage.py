"""The first stage: a kernel ridge for each bundle of views, and their weighted sum."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.views import DEVICE_VALUES, padded
from mvml_jax.models.arrays import in_blocks, joined, product
from mvml_jax.models.auto.experts.kernel.kernels import distances, kernel, make_basis, rescale, rescaled
from mvml_jax.models.auto.experts.kernel.markers import Markers, fit_markers, marker_scores
from mvml_jax.models.auto.experts.kernel.ridge import ExactRidge, LandmarkRidge, Ridge
from mvml_jax.models.auto.experts.kernel.search import Kernel
from mvml_jax.models.auto.experts.kernel.view_weights import fit_fusion, view_weights
from mvml_jax.models.auto.task import Task, bundle_name, by_bundle

_MOST_CENTRE_VALUES = 8 * DEVICE_VALUES


@dataclasses.dataclass(frozen=True, eq=False)
class Bundle:
    """Some views with their kernel, and its ridge on the task's rows that have one of them."""

    task: Task
    views: tuple[int, ...]
    kernel: Kernel
    exact_rows: int
    landmarks: int

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The rows that have one of the views, less the copies that are no different in them."""
        return np.unique(self.task.originals(self.views)[self.task.having(self.views)])

    @functools.cached_property
    def ridge(self) -> Ridge:
        """Exact up to `exact_rows`. A smooth kernel needs fewer centres, and very wide rows leave room for fewer."""
        task, rows, count = self.task, self.rows, len(self.rows)
        most = max(256, _MOST_CENTRE_VALUES // self.kernel.width)
        if self.kernel.smooth:
            most = min(most, 1024 if count <= self.exact_rows else 2048)
        penalties = self.kernel.penalty / task.weights[rows]
        if count <= min(self.exact_rows, most):
            basis = make_basis(self.features(rows), self.kernel.sharpness)
            return ExactRidge(basis, task.groups[rows], task.fold[rows], penalties)
        centres = np.sort(task.run.generator(6).choice(count, min(self.landmarks, most, count), replace=False))
        basis = make_basis(self.features(rows[centres]), self.kernel.sharpness)
        return LandmarkRidge(basis, centres, lambda at: self.features(rows[at]), task.fold[rows], penalties)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where some of the task's rows are among the ridge's."""
        return np.searchsorted(self.rows, self.task.originals(self.views)[rows])

    def features(self, rows: np.ndarray) -> Float[np.ndarray, "rows width"]:
        """Some of the task's rows, scaled."""
        return rescaled(self.kernel.scaling, self.task.columns(self.views), rows)

    def markers(self, targets: Float[np.ndarray, "rows labels"], without: int | None) -> tuple[Markers, Array]:
        """The markers of the centres outside a fold, and each feature's relevance."""
        centres, basis = self.rows[self.ridge.centres], self.ridge.basis
        real = padded(self.task.fold[centres] != without, len(basis["real"]))
        return fit_markers(basis | {"real": real}, padded(targets[centres], len(real)) * real[:, None])


@dataclasses.dataclass(frozen=True, eq=False)
class First:
    """A fitted first stage, and its held-out scores for all of the task's rows.

    Attributes:
        state: Its arrays.
        weights: Each bundle's weight in each row.
        by_bundle: Each bundle's scores, centred and weighted.
        fused: Their sum, plus the labels' means.
    """

    state: dict[str, Any]
    weights: Float[np.ndarray, "rows bundles"]
    by_bundle: Float[np.ndarray, "rows bundles labels"]
    fused: Float[np.ndarray, "rows labels"]


class FirstStage:
    """Fits any targets on the rows outside one fold, or on all rows."""

    def __init__(self, bundles: Sequence[Bundle], without: int | None) -> None:
        self.bundles, self.task = bundles, bundles[0].task
        self.rows = np.flatnonzero(self.task.fold != without)
        self._solvers = [bundle.ridge.solver(without) for bundle in bundles]

    def fit(self, targets: Float[np.ndarray, "rows labels"]) -> First:
        """`targets` has all of the task's rows. Those of the fold have no effect."""
        mean = np.average(targets[self.rows], 0, self.task.weights[self.rows].astype(float)).astype(np.float32)
        centred, states = targets - mean, {}
        present = np.zeros((len(targets), len(self.bundles)), bool)
        scores = np.zeros((*present.shape, len(mean)), np.float32)
        for at, (bundle, solve) in enumerate(zip(self.bundles, self._solvers, strict=True)):
            solution = solve(centred[bundle.rows])
            rows = self.task.having(bundle.views)
            present[rows, at], scores[rows, at] = True, solution.held_out[bundle.places(rows)]
            own = {"coefficients": solution.coefficients, "scaling": bundle.kernel.scaling}
            states[bundle_name(bundle.views)] = bundle.ridge.basis | own
        fusion = fit_fusion(scores[self.rows], present[self.rows], centred[self.rows])
        weights = view_weights(fusion, present)
        scores *= weights[..., None]
        return First({"mean": mean, "views": states, "fusion": fusion}, weights, scores, scores.sum(axis=1) + mean)


def first_scores(state: Any, batch: Batch) -> tuple[Array, list[Array]]:
    """New rows' fused scores less the labels' means, and the sums of their markers' two scores if there are any."""
    bundles = by_bundle(state["views"])
    present = jnp.stack([batch.present[:, views].any(axis=1) for views, _ in bundles], axis=1)
    scores, marked = [], []
    for (views, own), weight in zip(bundles, view_weights(state["fusion"], present, jnp).T[..., None], strict=True):
        features = rescale(own["scaling"], joined(batch, views))
        scores.append(weight * product(kernel(distances(own, features), own["real"]), own["coefficients"]))
        if "markers" in own:
            marked.append([weight * values for values in marker_scores(own["markers"], features)])
    return sum(scores[1:], scores[0]), [sum(kind[1:], kind[0]) for kind in zip(*marked, strict=True)]


def held_out_markers(bundles: Sequence[Bundle], first: First, rows: np.ndarray) -> list[np.ndarray]:
    """The markers' part of `first_scores`, for some of the task's rows."""
    marked = []
    for bundle, weights in zip(bundles, first.weights[rows].T, strict=True):
        if markers := first.state["views"][bundle_name(bundle.views)].get("markers"):
            own = np.flatnonzero(weights)
            if isinstance(bundle.ridge, ExactRidge):
                features = np.asarray(bundle.ridge.basis["centres"])[bundle.places(rows[own])]
            else:
                features = bundle.features(rows[own])
            scores = np.zeros((2, len(rows), first.fused.shape[1]), np.float32)
            scores[:, own] = in_blocks(functools.partial(marker_scores, markers), len(own), features.__getitem__)
            marked.append(scores * weights[:, None])
    return list(np.sum(marked, axis=0)) if marked else []
