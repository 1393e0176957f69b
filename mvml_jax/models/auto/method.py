"""The `auto` method: its settings, and the order of its steps."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import threadpoolctl
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch, gather
from mvml_jax.data.protocols import out_of_fold_splits
from mvml_jax.data.splits import Run, Split
from mvml_jax.data.views import Views
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.models import registry
from mvml_jax.models.auto.annotations import Annotations, lists_only
from mvml_jax.models.auto.arrays import blocks
from mvml_jax.models.auto.combiner import ENTRIES, combine, combine_all, fit_combiner
from mvml_jax.models.auto.decisions import best_threshold, corrected, fit_correction
from mvml_jax.models.auto.repair import Judge
from mvml_jax.models.auto.ridge import Solver
from mvml_jax.models.auto.selection import choose_kernel, plain_kernel
from mvml_jax.models.auto.stages import Learner, clues
from mvml_jax.models.base import Fitted, Method, static

PARTS = ("search", "repairs", "second", "head", "votes", "markers")

# The inner folds, and how many of their held-out rows are enough for the combiner.
_EFFORTS = {"default": (5, 2000), "high": (8, 4000)}
_BLOCK_ROWS = 256
_FEW_ROWS = 2500
_UNCALIBRATED = "Only positives are given, and no prevalence: the scores rank, but are not calibrated."
_UNUSED_PREVALENCE = "The labels have known negatives, so prevalence was not used. It is for lists of positives."


class Auto(Method):
    """Two kernel stages on repaired labels, joined by a small network that learns from held-out rows.

    Attributes:
        effort: "default", or "high" for further kernels and more inner folds.
        prevalence: For lists of positives, the share of all entries that are true, listed or not. 0 is unknown.
        members: Other methods to add to the stack, joined with "+", as in "dcl+rehc".
        without: Parts to leave out, for ablations, joined with "+": search, repairs, second, head, votes, markers.
        exact_rows: The most rows for an exact kernel.
        landmarks: The number of centres beyond that.
    """

    effort: str = static("default")
    prevalence: float = 0.0
    members: str = static("")
    without: str = static("")
    exact_rows: int = static(14000)
    landmarks: int = static(4096)

    def check(self) -> None:
        if self.effort not in list(_EFFORTS):
            raise unknown_name("effort", str(self.effort), _EFFORTS)
        if not 0 <= self.prevalence < 1:
            raise InputError(f"The setting prevalence is {self.prevalence}; give a share from 0 to below 1.")
        for name in ("exact_rows", "landmarks"):
            if getattr(self, name) < 16:
                raise InputError(f"The setting {name} is {getattr(self, name)}; give 16 or more.")
        for part in sorted(_names(self.without) - set(PARTS)):
            raise unknown_name("part of auto", part, PARTS)
        self._members()

    def fit_one(self, views: Views, run: Run) -> Fitted:
        with _blas_threads(run):
            return self._fit(views, run)

    def _fit(self, views: Views, run: Run) -> Fitted:
        learner = self._learner(views, run)
        stack = self._fit_stack(learner, run.split, run.seed)
        rows, evidence = self._held_out_evidence(learner, run)
        given = learner.given[rows]
        combiner = fit_combiner(evidence, given, learner.generator)
        probabilities = combine_all(combiner, evidence)
        correction = fit_correction(probabilities, given)
        state = jax.device_put({"stack": stack, "combiner": combiner, "correction": correction})
        notes = []
        if lists_only(run.split) != bool(self.prevalence):
            notes.append(_UNUSED_PREVALENCE if self.prevalence else _UNCALIBRATED)
        probabilities, split = corrected(correction, probabilities), run.split
        validation = None
        if not split.reserved:
            # The stack learned from the validation rows, so only those that an inner fit left out can judge it.
            validation = np.full((len(split.validation), split.labels.shape[1]), np.nan, np.float32)
            _, at, among = np.intersect1d(split.validation, rows, return_indices=True)
            validation[at] = probabilities[among]
        return Fitted(run, state, best_threshold(probabilities, given), notes=notes, validation_scores=validation)

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        evidence, mean = self._evidence(state["stack"], batch), state["stack"]["stages"]["plain"]["mean"]
        return _finish(state["combiner"], state["correction"], mean, evidence, batch.present)

    def confidence(self, views: Views, fitted: Fitted) -> Float[np.ndarray, "rows labels"]:
        """Scores from fits without each row's group, refined by the row's other labels."""
        with _blas_threads(fitted.run):
            return self._confidence(views, fitted.run, fitted.state)

    def _confidence(self, views: Views, run: Run, state: Any) -> np.ndarray:
        learner, present = self._learner(views, run), run.split.present
        learner.estimate_noise()
        scores = np.empty(run.split.labels.shape, np.float32)
        if len(others := np.setdiff1d(np.arange(len(scores)), learner.rows)):
            scores[others] = self.scores(state, views, present, others)
        for inner in _inner_splits(run, 10 if len(learner.rows) <= _FEW_ROWS else 5):
            inner_state = state | {"stack": self._fit_stack(learner, inner, run.seed)}
            scores[inner.test] = self.scores(inner_state, views, present, inner.test)
        given = learner.given
        rates = scores * given.recall + (1 - scores) * given.false_rates[:, None]
        for inner in _inner_splits(run, 4):
            judge = Judge(given, rates, inner.learnable)
            rows = np.concatenate([inner.test, others])
            scores[rows] = judge.probabilities(judge.learn(learner.generator), rows, learner.generator)
            others = others[:0]
        return scores

    def _members(self) -> dict[str, Method]:
        return {name: registry.create(name) for name in sorted(_names(self.members))}

    def _learner(self, views: Views, run: Run) -> Learner:
        split, generator, without = run.split, run.generator(0), _names(self.without)
        rows, given = split.learnable, Annotations.of(split, self.prevalence)
        choices = [
            plain_kernel(view, rows[has_view])
            if "search" in without
            else choose_kernel(view, rows[has_view], given, split.groups, generator)
            for view, has_view in zip(views, split.present[rows].T, strict=True)
        ]
        solver = Solver(self.exact_rows, self.landmarks, generator)
        return Learner(views, split, given, choices, solver, generator, self.effort == "high", "repairs" not in without)

    def _fit_stack(self, learner: Learner, split: Split, seed: int) -> dict[str, Any]:
        # One prior for all folds: a fold's own would be lowest where its held-out rows have most positives.
        stack = {"stages": learner.fit(split.learnable), "prior": np.log(learner.given[learner.rows].rates())}
        for name, member in self._members().items():
            [fitted] = member.fit(learner.views, [Run(split, seed)])
            if fitted.failure:
                raise InputError(f"The member {name} failed: {fitted.failure}")
            stack[f"member_{name}"] = fitted.state
        return jax.device_put(stack)

    def _evidence(self, stack: Any, batch: Batch) -> Float[Array, "rows labels clues"]:
        stages = [clues(stack["stages"][name], batch, _names(self.without)) for name in sorted(stack["stages"])]
        members = [member.predict(stack[f"member_{name}"], batch) for name, member in self._members().items()]
        return _joined(stages, members, stack["prior"])

    def _held_out_evidence(self, learner: Learner, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """Rows, and their evidence from whole stacks fitted without them.

        Leave-one-out scores would not do: a row's labels repair its neighbours', and so come back to it.
        """
        split, (folds, enough) = run.split, _EFFORTS[self.effort]
        most = max(1, ENTRIES // split.labels.shape[1])
        useful = split.trusted * 2 + learner.given.known.any(axis=1)
        trusted_left = split.trusted[learner.rows].sum() if split.candidates else 0
        held_out: list[np.ndarray] = []
        evidence = []
        for inner in _inner_splits(run, folds):
            stack = self._fit_stack(learner, inner, run.seed)
            rows = learner.generator.permutation(inner.test)
            rows = rows[np.argsort(-useful[rows], kind="stable")[:most]]
            for block in blocks(len(rows), _BLOCK_ROWS):
                batch = gather(learner.views, split.present, rows[block], _BLOCK_ROWS)
                evidence.append(np.asarray(self._evidence(stack, batch))[: block.stop - block.start])
            held_out.append(rows)
            trusted_left -= split.trusted[inner.test].sum()
            if np.count_nonzero(useful[np.concatenate(held_out)]) >= min(enough, most) and trusted_left <= 0:
                break
        return np.concatenate(held_out), np.concatenate(evidence)


def _names(setting: str) -> frozenset[str]:
    return frozenset(str(setting).split("+")) - {""}


def _blas_threads(run: Run) -> threadpoolctl.threadpool_limits:
    """On small matrices BLAS threads gain little, and on a busy machine their spinning costs tenfold."""
    return threadpoolctl.threadpool_limits(1 if len(run.split.train) <= _FEW_ROWS else None, "blas")


def _inner_splits(run: Run, folds: int) -> list[Split]:
    rows = run.split.learnable
    whole = dataclasses.replace(run.split, train=rows, validation=rows[:0], reserved=False)
    return out_of_fold_splits(whole, run.seed, folds)


@jax.jit
def _joined(stages: list[Array], members: list[Array], prior: Array) -> Array:
    logits = [jax.scipy.special.logit(jnp.clip(scores, 1e-6, 1 - 1e-6)) for scores in members]
    further = jnp.stack([jnp.broadcast_to(prior, stages[0].shape[:2]), *logits], axis=-1)
    return jnp.concatenate([*stages, further], axis=-1)


@jax.jit
def _finish(combiner: Any, correction: Any, mean: Array, evidence: Array, present: Array) -> Array:
    """A row with no view gets the labels' rates."""
    probabilities = jnp.where(present.any(axis=1, keepdims=True), combine(combiner, evidence), mean)
    return corrected(correction, probabilities, jnp)
