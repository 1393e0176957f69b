"""The two kernel stages, the markers and the head: fitting them on some rows, and their clues about others."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.splits import Split
from mvml_jax.data.views import Views
from mvml_jax.models.auto.annotations import Annotations
from mvml_jax.models.auto.arrays import padded, product
from mvml_jax.models.auto.combiner import Combiner, stretched
from mvml_jax.models.auto.fusion import fit_fusion, view_weights
from mvml_jax.models.auto.head import fit_head, head_logits
from mvml_jax.models.auto.kernels import distances, kernel, rescale, votes
from mvml_jax.models.auto.markers import fit_markers, marker_scores
from mvml_jax.models.auto.repair import Judge
from mvml_jax.models.auto.ridge import Ridge, Solver
from mvml_jax.models.auto.selection import Choice

Stages: TypeAlias = dict[str, Any]

_SECOND_PENALTY = 1.0
_VOTE_SHARPNESS = 12.0


@dataclasses.dataclass(frozen=True)
class _First:
    """The first stage's arrays, and its held-out scores: each view's, centred and weighted, and their sum."""

    state: dict[str, Any]
    by_view: Float[np.ndarray, "rows views labels"]
    fused: Float[np.ndarray, "rows labels"]


@dataclasses.dataclass(eq=False)
class Learner:
    """Fits the stages on a split's rows, or on any part of them.

    The first fit, which must have all rows unless the noise is already estimated, also learns the repairs and
    the rates of false candidates. Later fits reuse both, as they rest on a few numbers that all entries share.
    """

    views: Views
    split: Split
    given: Annotations
    choices: Sequence[Choice]
    solver: Solver
    generator: np.random.Generator
    thorough: bool = False
    repairs: bool = True
    _estimated: bool = False
    _combiner: Combiner | None = None

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """All the rows to learn from."""
        return self.split.learnable

    def estimate_noise(self, held_out: Float[np.ndarray, "rows labels"] | None = None) -> None:
        """Set the rows' false rates, once, from held-out scores for all of `rows`. Other rows get the mean."""
        if self.split.candidates and not self._estimated:
            rows, given, self._estimated = self.rows, self.given[self.rows], True
            if held_out is None:
                held_out = _fit_first(self._ridges(rows, self.choices), self.split.present[rows], given.filled()).fused
            rates = given.estimate_false_rates(held_out)
            self.given.false_rates[:] = rates.mean()
            self.given.false_rates[rows] = rates

    def fit(self, rows: np.ndarray) -> dict[str, Stages]:
        """Fit on the given labels, repair them from the held-out scores, and fit again.

        A thorough fit adds a second stage that stresses rare labels, and both stages on features weighted by relevance.
        """
        present, given = self.split.present[rows], self.given[rows]
        ridges = self._ridges(rows, self.choices)
        targets = given.filled()
        first = _fit_first(ridges, present, targets)
        self.estimate_noise(first.fused)
        if self.repairs and not self.given[rows].exact:
            given, everything = self.given[rows], np.arange(len(rows))
            judge = Judge(given, first.fused, everything)
            self._combiner = self._combiner or judge.learn(self.generator)
            targets = judge.probabilities(self._combiner, everything, self.generator, posterior=True)
            first = _fit_first(ridges, present, targets)
        markers, relevance = zip(
            *(
                fit_markers(ridge.basis, padded(targets[has_view][ridge.centres], len(ridge.basis["real"])))
                for ridge, has_view in zip(ridges, present.T, strict=True)
            ),
            strict=True,
        )
        del ridges
        fitted = {"plain": self._finish(rows, self.choices, first, targets, (0.0, 0.5) if self.thorough else (0.0,))}
        for view, found in zip(fitted["plain"]["views"].values(), markers, strict=True):
            view["markers"] = found
        if self.thorough:
            choices = [choice.weighted(np.asarray(own)) for choice, own in zip(self.choices, relevance, strict=True)]
            first = _fit_first(self._ridges(rows, choices), present, targets)
            fitted["relevant"] = self._finish(rows, choices, first, targets, (0.0,))
        return fitted

    def _ridges(self, rows: np.ndarray, choices: Sequence[Choice]) -> list[Ridge]:
        def ridge(index: int) -> Ridge:
            view, choice, own = self.views[index], choices[index], rows[self.split.present[rows, index]]
            shape = self.split.present[self.rows, index].sum(), view.shape[1]
            return self.solver.ridge(
                lambda at: choice.features(view, own[at]),
                shape,
                self.split.groups[own],
                choice.sharpness,
                choice.penalty,
            )

        return [ridge(index) for index in range(len(self.views))]

    def _finish(
        self, rows: np.ndarray, choices: Sequence[Choice], first: _First, targets: np.ndarray, rarities: Sequence[float]
    ) -> Stages:
        for view, choice in zip(first.state["views"].values(), choices, strict=True):
            view["scaling"] = choice.scaling
        seconds = {str(at): self._fit_second(rows, first, targets, rarity) for at, rarity in enumerate(rarities)}
        return first.state | {"seconds": seconds}

    def _fit_second(self, rows: np.ndarray, first: _First, targets: np.ndarray, rarity: float) -> dict[str, Any]:
        """A kernel on the first stage's scores, where a label counts by its rate to the power `-rarity`; and a head."""
        mean = first.state["mean"]
        emphasis = ((mean + 1 / len(rows)) ** -rarity).astype(np.float32)
        # These features are few and smooth, so half the landmarks cover them.
        ridge = dataclasses.replace(self.solver, landmarks=self.solver.landmarks // 2).ridge(
            lambda at: _profile(first.fused[at] * emphasis, np),
            (len(self.rows), len(mean)),
            self.split.groups[rows],
            1.0,
            _SECOND_PENALTY,
        )
        return ridge.basis | {
            "emphasis": emphasis,
            "coefficients": ridge.coefficients(targets - mean),
            "targets": padded(targets[ridge.centres], len(ridge.basis["real"])),
            "head": fit_head(first.by_view, targets, len(self.rows), self.generator),
        }


def _fit_first(ridges: Sequence[Ridge], present: np.ndarray, targets: np.ndarray) -> _First:
    mean = targets.mean(axis=0, dtype=np.float64).astype(np.float32)
    scores, views = np.zeros((*present.shape, len(mean)), np.float32), {}
    for view, (ridge, has_view) in enumerate(zip(ridges, present.T, strict=True)):
        solution = ridge.solve(targets[has_view] - mean)
        scores[has_view, view] = solution.held_out
        views[str(view)] = ridge.basis | {"coefficients": solution.coefficients}
    fusion = fit_fusion(scores, present, targets - mean)
    scores *= view_weights(fusion, present)[..., None]
    return _First({"mean": mean, "views": views, "fusion": fusion}, scores, scores.sum(axis=1) + mean)


def _profile(scores: Any, xp: Any) -> Any:
    """The second stage's features: the scores above zero, at unit length."""
    scores = xp.maximum(scores, 0)
    return scores / xp.sqrt((scores * scores).sum(axis=1, keepdims=True) + 1e-12)


def clues(stages: Stages, batch: Batch, without: frozenset[str]) -> Float[Array, "rows labels clues"]:
    """What the stages say about each entry of rows that they were not fitted on. The first is a rough probability."""
    by_view = [_view_scores(stages["views"][str(view)], values) for view, values in enumerate(batch.views)]
    return _clues({name: value for name, value in stages.items() if name != "views"}, by_view, batch.present, without)


@jax.jit
def _view_scores(view: Any, values: Array) -> tuple[Array, ...]:
    features = rescale(view["scaling"], values)
    scores = product(kernel(distances(view, features), view["real"]), view["coefficients"])
    return (scores, *marker_scores(view["markers"], features)) if "markers" in view else (scores,)


@functools.partial(jax.jit, static_argnames="without")
def _clues(stages: Stages, by_view: list[tuple[Array, ...]], present: Array, without: frozenset[str]) -> Array:
    weights = view_weights(stages["fusion"], present, jnp)[..., None]
    centred, *markers = ((jnp.stack(kind, axis=1) * weights).sum(axis=1) for kind in zip(*by_view, strict=True))
    rough = first = centred + stages["mean"]
    found = []
    for ridge in stages["seconds"].values():
        squared = distances(ridge, _profile(first * ridge["emphasis"], jnp))
        if "second" not in without:
            second = product(kernel(squared, ridge["real"]), ridge["coefficients"]) + stages["mean"]
            rough = (rough + second) / 2
            found += [second, stretched(second, jnp)]
        if "head" not in without:
            found.append(head_logits(ridge["head"], centred))
        if "votes" not in without:
            found.append(jnp.log(votes(squared, ridge["real"], ridge["targets"], _VOTE_SHARPNESS) + 1e-5))
    # Only the plain stages have markers, and the clues about the whole row are wanted once.
    if markers:
        rough = jnp.maximum(rough, 0)
        found += [rough.max(axis=1, keepdims=True), jnp.log(rough.sum(axis=1, keepdims=True) + 0.01)]
        found.append(present.sum(axis=1, keepdims=True).astype(jnp.float32))
        if "markers" not in without:
            lift = jnp.sqrt(jnp.sqrt(markers[1]))
            found += [markers[0], lift, stretched(lift, jnp)]
    return jnp.stack(jnp.broadcast_arrays(first, stretched(first, jnp), *found), axis=-1)
