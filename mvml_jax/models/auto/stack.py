"""The stack: named experts, and the evidence that they give together."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mvml_jax.data.batch import Batch
from mvml_jax.models.auto.experts.boosted import Boosted
from mvml_jax.models.auto.experts.forest import Forest
from mvml_jax.models.auto.experts.kernel.expert import Kernels
from mvml_jax.models.auto.experts.linear import Linear
from mvml_jax.models.auto.task import Evidence, Expert, Opinion, Task
from mvml_jax.models.threads import on_all_cores

EXPERTS: dict[str, Expert] = {
    "kernel": Kernels(),
    "boosted": Boosted(),
    "forest": Forest(),
    "linear": Linear(),
}

FEW_ROWS = 2500
_ROWS_SIDE_BY_SIDE = 20_000


def fit_experts(experts: Mapping[str, Expert], task: Task) -> dict[str, Opinion]:
    """Fit each expert. The user sees which one is at work."""
    prices = np.array([expert.price(task) + 1 for expert in experts.values()])
    done = dict(zip(experts, (prices.cumsum() - prices) / prices.sum(), strict=True))

    def fit(name: str) -> Opinion:
        task.run.report(f"{name} expert", 0.1 + 0.8 * done[name])
        return experts[name].fit(task)

    # An expert leaves cores idle between its large products, so experts of like price run side by side.
    # One that is free has an unknown cost, and methods that train under a job stay in the main thread.
    alike = len(task) <= _ROWS_SIDE_BY_SIDE and prices.min() > 1 and prices.max() < prices.sum() / 2
    side_by_side = (len(task) <= FEW_ROWS or alike) and all(expert.pure for expert in experts.values())
    return dict(zip(experts, on_all_cores(fit, experts, side_by_side), strict=True))


def held_out_evidence(opinions: Mapping[str, Opinion], task: Task) -> Evidence:
    """All clues about the task's asked rows."""
    named = {name: opinion.evidence for name, opinion in opinions.items()}
    return _named(named) | context(task.given.rates(), task.present[task.asked], np)


def evidence(experts: Mapping[str, Expert], states: Mapping[str, Any], batch: Batch) -> Evidence:
    """The clues about new rows from those of `experts` that have a state."""
    return _named({name: expert.evidence(states[name], batch) for name, expert in experts.items() if name in states})


def context(rates: Any, present: Any, xp: Any) -> Evidence:
    """The clues that need no expert: the label's rate, and how many views the row has."""
    return {"prior": xp.log(rates), "views": present.sum(axis=1, keepdims=True, dtype=xp.float32)}


def probabilities(evidence: Evidence) -> list[Any]:
    """Each expert's own probabilities, in the order of their names."""
    return [values for name, values in sorted(evidence.items()) if name.endswith(".probability")]


def other_labels(evidence: Evidence, shares: Mapping[str, Any], xp: Any) -> Evidence:
    """The sum and the highest of the row's other scores, as labels exclude and imply each other.

    A weight for each pair of labels would do better on the held-out rows, and worse on new ones: a row's labels reach
    the scores of the other folds, from which such weights would be learned.
    """
    scores: Any = sum(share * evidence[f"{name}.probability"] for name, share in shares.items())
    best = xp.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
    top, second = (own.max(axis=1, keepdims=True) for own in (scores, xp.where(best, 0, scores)))
    total = xp.maximum(scores.sum(axis=1, keepdims=True) - scores, 0)
    return {"others_total": xp.log(total + 0.02), "others_top": xp.where(best, second, top)}


def _named(by_expert: Mapping[str, Evidence]) -> Evidence:
    return {f"{name}.{clue}": values for name, own in by_expert.items() for clue, values in own.items()}
