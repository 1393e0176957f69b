"""Kernel ridge on each bundle of views, on repaired labels, and a second stage on its scores."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mvml_jax.data.batch import Batch
from mvml_jax.models.arrays import in_blocks
from mvml_jax.models.auto.experts.kernel.first_stage import Bundle, First, FirstStage, first_scores, held_out_markers
from mvml_jax.models.auto.experts.kernel.search import Kernel, best_kernel, usual_kernel
from mvml_jax.models.auto.experts.kernel.second_stage import clues, fit_second
from mvml_jax.models.auto.relations import LabelRelations
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task, bundle_name
from mvml_jax.models.threads import on_all_cores

PARTS = ("search", "repairs", "second", "head", "votes", "markers")

_MARKED_WIDTH = 64
_MANY_LABELS, _MANY_ROWS, _MOSTLY_KNOWN = 32, 2500, 0.7
_ROWS_SIDE_BY_SIDE = 12_000
_PROBED_PENALTIES = (0.6, 3.0)

Repair = Callable[[np.ndarray, First], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Kernels(Expert):
    """The expert for dense, smooth features and for many labels, which all share one solution.

    Its evidence comes from going through all steps again without a fold. Beyond the first stage, leave-one-out scores
    would not do: a row's labels repair its neighbours', and so come back to it.

    Attributes:
        parts: The steps to take, among PARTS.
        exact_rows: The most rows for an exact kernel.
        landmarks: The number of centres beyond that.
        rarities: For each second stage, how much it stresses rare labels.
        by_relevance: Whether features are weighted by how much they bear on the labels.
        sparing: Whether to stop after the first stage where the others are dear and do not pay.
    """

    parts: frozenset[str] = frozenset(PARTS)
    exact_rows: int = 14000
    landmarks: int = 4096
    rarities: tuple[float, ...] = (0.0,)
    by_relevance: bool = False
    sparing: bool = True

    def price(self, task: Task) -> float:
        if not task.bundles:
            return np.inf
        # No probe of a few labels can see what many gain from each other.
        if task.targets.shape[1] > _MANY_LABELS:
            return 0.0
        rows = [len(task.having(views)) for views in task.bundles]
        return 0.5 + sum(1.2e-11 * n**3 if n <= self.exact_rows else 3e-11 * n * self.landmarks**2 for n in rows)

    def probe(self, task: Task) -> np.ndarray:
        kernels, found = {views: usual_kernel(task, views) for views in task.bundles}, []
        for penalty in _PROBED_PENALTIES:
            bundles = [Bundle(task, at, Kernel(own.scaling, 1, penalty), len(task), 0) for at, own in kernels.items()]
            found.append(FirstStage(bundles, None).fit(task.given.filled()).fused)
        return min(found, key=lambda scores: np.square(scores - task.given.labels).sum(where=task.given.known))

    def fit(self, task: Task) -> Opinion:
        choose = best_kernel if "search" in self.parts else usual_kernel
        kernels = on_all_cores(functools.partial(choose, task), task.bundles)
        bundles = [
            Bundle(task, *own, self.exact_rows, self.landmarks) for own in zip(task.bundles, kernels, strict=True)
        ]
        stage = FirstStage(bundles, None)
        given = stage.fit(task.given.filled())
        if self.sparing and _needs_one_stage(task):
            alone: dict[str, Any] = given.state | {"seconds": {}}
            return Opinion(alone, given.fused, _held_out_clues(bundles, given, alone, task.asked))
        repair = self._repair(task, given)
        folds = task.fold[task.asked]

        def without(fold: int | None) -> dict[str, Any]:
            """The clues about a fold's asked rows or, for no fold, the state."""
            if fold is None:
                return self._fit_stages(stage, given, repair, None)[1]
            inner = FirstStage(bundles, fold)
            first, state = self._fit_stages(inner, inner.fit(task.given.filled()), repair, fold)
            return _held_out_clues(bundles, first, state, task.asked[folds == fold])

        state, *by_fold = on_all_cores(without, [None, *np.unique(folds).tolist()], len(task) <= _ROWS_SIDE_BY_SIDE)
        places = np.argsort(np.argsort(folds, kind="stable"))
        evidence = {name: np.concatenate([own.pop(name) for own in by_fold])[places] for name in list(by_fold[0])}
        return Opinion(state, given.fused, evidence)

    def evidence(self, state: Any, batch: Batch) -> Evidence:
        return clues(state, *first_scores(state, batch))

    def _repair(self, task: Task, first: First) -> Repair | None:
        """What turns some rows' labels into their posterior probabilities, unless they are complete and right.

        It rests on a few numbers that all entries share, so it is learned once, from all rows.
        """
        given = task.given.with_false_rates(first.fused) if task.run.split.candidates else task.given
        if given.exact or "repairs" not in self.parts:
            return None
        generator = task.run.generator(8)
        combiner = LabelRelations(given, first.fused, np.arange(len(task))).learn(generator)

        def repair(rows: np.ndarray, first: First) -> np.ndarray:
            targets, each = given.filled(), np.arange(len(rows))
            relations = LabelRelations(given[rows], first.fused[rows], each)
            targets[rows] = relations.probabilities(combiner, each, generator, posterior=True)
            return targets

        return repair

    def _fit_stages(
        self, stage: FirstStage, first: First, repair: Repair | None, without: int | None
    ) -> tuple[First, dict[str, Any]]:
        """From the first stage on the given labels to the whole state, on the rows outside a fold."""
        task = stage.task
        targets = repair(stage.rows, first) if repair else task.given.filled()
        if self.by_relevance:
            weighted = [
                dataclasses.replace(own, kernel=own.kernel.weighted(np.asarray(own.markers(targets, without)[1])))
                for own in stage.bundles
            ]
            first = FirstStage(weighted, without).fit(targets)
        elif repair:
            first = stage.fit(targets)
        for bundle in stage.bundles if "markers" in self.parts and not self.by_relevance else ():
            if bundle.kernel.width >= _MARKED_WIDTH:
                first.state["views"][bundle_name(bundle.views)]["markers"] = bundle.markers(targets, without)[0]
        seconds = [fit_second(task, stage.rows, first, targets, rarity, self.parts) for rarity in self.rarities]
        return first, first.state | {"seconds": {str(at): second for at, second in enumerate(seconds)}}


def _needs_one_stage(task: Task) -> bool:
    """Later stages draw on many labels, or mend damaged ones. On sound data with few labels they add nothing."""
    sound = not task.run.split.candidates and task.given.known.mean() >= _MOSTLY_KNOWN
    return sound and len(task) > _MANY_ROWS and task.targets.shape[1] <= _MANY_LABELS


def _held_out_clues(bundles: Sequence[Bundle], first: First, state: Any, rows: np.ndarray) -> Evidence:
    inputs = first.fused[rows] - state["mean"], held_out_markers(bundles, first, rows)
    own = functools.partial(clues, jax.device_put({name: state[name] for name in ("mean", "seconds")}))
    return in_blocks(lambda block: own(*block), len(rows), lambda at: jax.tree.map(lambda values: values[at], inputs))
