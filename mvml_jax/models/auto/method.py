"""The `auto` method: its settings, and the order of its steps.

Experts learn the labels, each in its own way, and give evidence about rows that they did not learn from. One combiner
learns from that evidence whom to trust, and turns it into the probability that a label is true. Decisions follow.
"""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mvml_jax.data.batch import Batch
from mvml_jax.data.novelty import fit_novelty
from mvml_jax.data.splits import Run
from mvml_jax.data.views import Views, is_little
from mvml_jax.errors import InputError, unknown_name
from mvml_jax.jobs import runtime
from mvml_jax.models import blanks
from mvml_jax.models.auto import decisions, sampling, stack, upgrade
from mvml_jax.models.auto.anchor import anchored, fit_anchor
from mvml_jax.models.auto.combiner import Combiner, combine, combine_all, fit_combiner
from mvml_jax.models.auto.experts.kernel.expert import PARTS, Kernels
from mvml_jax.models.auto.experts.member import members_of
from mvml_jax.models.auto.relations import refined
from mvml_jax.models.auto.selection import Blend, worth_fitting
from mvml_jax.models.auto.task import Evidence, Expert, Task
from mvml_jax.models.base import Fitted, Method, static
from mvml_jax.models.fallback import drawn_to_rates
from mvml_jax.models.threads import on_all_cores, one_blas_thread
from mvml_jax.noise.annotations import Annotations

_EFFORTS = ("default", "high")
_UNCALIBRATED = "Only positives are given, and no prevalence: the scores rank, but are not calibrated."
_ONE_GROUP = "The training rows are all of one group, so single rows were held out in place of groups."
_UNUSED_PREVALENCE = "The labels have known negatives, so prevalence was not used. It is for lists of positives."


class Auto(Method):
    """Kernels, boosted trees, a forest and a linear model, joined by a small network that learns from held-out rows.

    Attributes:
        effort: "default", or "high" for further kernels, and more time for every expert.
        prevalence: For lists of positives, the share of all entries that are true, listed or not. 0 is unknown.
        members: Other methods to add as experts: text such as "dcl:hidden=64+rehc", or a tuple of Methods.
        without: Experts, and steps of the kernel expert, to leave out, joined with "+", as in "forest+head".
        exact_rows: The most rows for an exact kernel.
        landmarks: The number of centres beyond that.
        most_rows: Of data with more rows, a random sample of so many is learned from.
    """

    revision: ClassVar[int] = 4
    takes_sparse: ClassVar[bool] = True

    effort: str = static("default")
    prevalence: float = 0.0
    members: Any = static("")
    without: str = static("")
    exact_rows: int = static(14000)
    landmarks: int = static(4096)
    most_rows: int = static(200_000)

    @property
    def pure(self) -> bool:
        return all(expert.pure for expert in self.experts().values())

    def fit_one(self, views: Views, run: Run) -> Fitted:
        if count := sampling.sample_size(views, run.split, self.most_rows):
            rows, own = sampling.sampled(run, count)
            fitted = self.fit_one([view[rows] for view in views], own)
            note = f"auto learned from a sample of {len(rows):,} rows. The setting most_rows limits it."
            return Fitted(run, fitted.state, fitted.thresholds, notes=[*fitted.notes, note])
        views = sampling.in_memory(views)
        if len(run.split.learnable) == 1:
            raise InputError("auto learns from held-out rows, so 1 sample is too few. Give more rows.")
        if len(np.unique(run.split.groups[run.split.learnable])) == 1:
            apart = dataclasses.replace(run.split, groups=np.arange(len(run.split.groups)))
            fitted = self.fit_one(views, dataclasses.replace(run, split=apart))
            return dataclasses.replace(fitted, run=run, notes=[_ONE_GROUP, *fitted.notes])
        with (
            one_blas_thread(len(run.split.train) <= stack.FEW_ROWS),
            runtime.sparingly(is_little(views, run.split.labels.shape[1])),
        ):
            return self._fit(Task.of(views, run, self.prevalence, 2 if self.effort == "high" else 1))

    def _fit(self, task: Task) -> Fitted:
        run, split = task.run, task.run.split
        run.report("choosing experts", 0.0)
        opinions = stack.fit_experts(worth_fitting(self.experts(), task, thorough=self.effort == "high"), task)

        run.report("combining", 0.9)
        blend = Blend({name: opinion.scores for name, opinion in opinions.items()}, task)
        rough, evidence = blend.scores(), stack.held_out_evidence(opinions, task)
        evidence |= stack.other_labels(evidence, blend.shares, np)
        given = (task.given.with_false_rates(rough) if split.candidates else task.given)[task.asked]

        state, probabilities = _combining(evidence, rough[task.asked], given, task)
        state |= {
            "experts": {name: opinion.state for name, opinion in opinions.items()},
            "shares": {name: np.float32(share) for name, share in blend.shares.items()},
            "given_rates": task.given.rates(),
            "rates": decisions.true_rates(probabilities, given, task.weights[task.asked]),
            "novelty": fit_novelty(task.views, split.present, split.learnable),
        }
        state |= blanks.fit_reliance(task.views, split, split.learnable)
        validation = None
        if len(split.test) and len(split.validation) and not split.reserved:
            validation = task.in_data_order(probabilities, task.asked)[split.validation]
        return Fitted(
            run,
            jax.device_put(state),
            decisions.best_threshold(probabilities, given, task.weights[task.asked]),
            notes=self._notes(task, blend),
            validation_scores=validation,
            held_out=task.in_data_order(decisions.for_all_rows(probabilities, task.asked, rough)),
        )

    def predict(self, state: Any, batch: Batch) -> Float[Array, "rows labels"]:
        on_host = {name: expert for name, expert in self.experts().items() if not expert.pure}
        own = state | {"experts": {name: own for name, own in state["experts"].items() if name not in on_host}}
        return _probabilities(own, batch, stack.evidence(on_host, state["experts"], batch))

    def confidence(self, views: Views, fitted: Fitted) -> Float[np.ndarray, "rows labels"]:
        """The held-out scores, refined by each row's other labels."""
        return refined(self.held_out(views, fitted), fitted.run, self.prevalence)

    def experts(self) -> dict[str, Expert]:
        """The experts that these settings offer, by name."""
        left_out = set(self.without.split("+"))
        kernels = Kernels(frozenset(PARTS) - left_out, self.exact_rows, self.landmarks, sparing=self.effort != "high")
        experts = stack.EXPERTS | {"kernel": kernels}
        if self.effort == "high":
            experts["kernel"] = dataclasses.replace(kernels, rarities=(0.0, 0.5))
            experts["weighted_kernel"] = dataclasses.replace(kernels, by_relevance=True)
        return {name: expert for name, expert in (experts | members_of(self.members)).items() if name not in left_out}

    def check(self) -> None:
        if self.effort not in list(_EFFORTS):
            raise unknown_name("effort", str(self.effort), _EFFORTS)
        if not 0 <= self.prevalence < 1:
            raise InputError(f"The setting prevalence is {self.prevalence}; give a share from 0 to below 1.")
        for name in ("exact_rows", "landmarks", "most_rows"):
            if getattr(self, name) < 16:
                raise InputError(f"The setting {name} is {getattr(self, name)}; give 16 or more.")
        parts = [*stack.EXPERTS, "weighted_kernel", *PARTS]
        for part in sorted(set(str(self.without).split("+")) - {"", *parts}):
            raise unknown_name("part of auto", part, parts)
        if not self.experts():
            raise InputError(f"without={self.without} leaves auto no expert. Keep one.")

    def upgrade(self, state: Any, revision: int) -> Any:
        return upgrade.from_first_revision(state, self) if revision == 1 else state

    def _notes(self, task: Task, blend: Blend) -> list[str]:
        shares = sorted(blend.shares.items(), key=lambda pair: -pair[1])
        relied = ", ".join(f"{name} ({share:.0%})" for name, share in shares if share >= 0.005)
        notes = [f"Experts relied on: {relied}." if relied else "No expert predicts these labels from the features."]
        if task.run.split.positives_only != bool(self.prevalence):
            notes.insert(0, _UNUSED_PREVALENCE if self.prevalence else _UNCALIBRATED)
        return notes


def _combining(
    evidence: Evidence, rough: Float[np.ndarray, "asked labels"], given: Annotations, task: Task
) -> tuple[dict[str, Any], Float[np.ndarray, "asked labels"]]:
    """The combiner, anchor and correction, and each asked row's probabilities from a combiner without its group.

    Thresholds, validation scores and the review rest on those. The combiner's own would flatter it.
    """
    groups = np.unique(task.groups[task.asked], return_inverse=True)[1]
    first_half = task.run.generator(12).permutation(groups.max() + 1)[groups] % 2 == 0
    combined, rates, weights = np.empty(rough.shape, np.float32), task.given.rates(), task.weights[task.asked]

    def without(hidden: np.ndarray) -> Combiner:
        combiner = fit_combiner(evidence, rough, given.without(hidden), task.run.generator(10), weights)
        if hidden.any():
            combined[hidden] = combine_all(combiner, evidence, np.flatnonzero(hidden))
        return combiner

    whole, *_ = on_all_cores(without, [np.zeros_like(first_half), first_half, ~first_half])
    scores = [combined, *stack.probabilities(evidence)]
    anchor = fit_anchor(scores, rates, given, weights)
    probabilities = anchored(anchor, scores, rates, np)
    correction = decisions.fit_correction(probabilities, given)
    state = {"combiner": whole, "anchor": anchor, "correction": correction}
    return state, decisions.corrected(correction, probabilities)


@runtime.sparing_jit
def _probabilities(state: Any, batch: Batch, from_host: Evidence) -> Float[Array, "rows labels"]:
    experts = stack.EXPERTS | {"weighted_kernel": stack.EXPERTS["kernel"]}
    evidence = stack.evidence(experts, state["experts"], batch) | from_host
    if "shares" in state:
        evidence |= stack.other_labels(evidence, state["shares"], jnp)
    probabilities = combine(state["combiner"], evidence | stack.context(state["given_rates"], batch.present, jnp))
    if "anchor" in state:
        probabilities = anchored(
            state["anchor"], [probabilities, *stack.probabilities(evidence)], state["given_rates"], jnp
        )
    return decisions.corrected(state["correction"], drawn_to_rates(state, batch, probabilities), jnp)
