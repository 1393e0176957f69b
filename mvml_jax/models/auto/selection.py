"""Which experts are worth fitting, and what each of them added."""

from collections.abc import Mapping

import numpy as np
import scipy
from jaxtyping import Float

from mvml_jax.data.views import blocks
from mvml_jax.errors import InputError
from mvml_jax.models.auto.task import Expert, Task
from mvml_jax.models.threads import on_all_cores

_PROBE_ROWS, _PROBE_LABELS = 1500, 12
_FREE_SECONDS, _UNPROBED_SECONDS = 1.5, 4.0
_BUDGET_SECONDS, _ROWS_FOR_A_SECOND, _MOST_BUDGETS = 16.0, 250, 4
# Against the best affordable expert: an expert is hopeless, as good, or worth going over the budget for.
_HOPELESS, _AS_GOOD, _FAR_BETTER = 0.6, 0.9, 1.3
_LEAST_GAIN = 1.01


def worth_fitting(experts: Mapping[str, Expert], task: Task, thorough: bool = False) -> dict[str, Expert]:
    """The experts that are cheap, and those that do well enough for their price on a sample of the rows and labels."""
    prices = {name: price for name, expert in experts.items() if (price := expert.price(task)) < np.inf}
    if not prices:
        raise InputError("None of auto's experts can take these views. Leave out fewer with the setting without.")
    budget = max(_BUDGET_SECONDS, len(task) / _ROWS_FOR_A_SECOND, min(prices.values())) * (4 if thorough else 1)
    kept = [name for name, price in prices.items() if price <= _MOST_BUDGETS * budget]
    doubtful = [name for name in kept if prices[name] > (budget if thorough else _FREE_SECONDS)]
    if not doubtful or len(kept) == 1 or sum(prices[name] for name in kept) <= _UNPROBED_SECONDS:
        return {name: experts[name] for name in kept}

    sample, probed = _sample(task), [name for name in kept if experts[name].pure or name in doubtful]
    scores = dict(zip(probed, on_all_cores(lambda name: experts[name].probe(sample), probed), strict=True))

    def explained(*names: str) -> float:
        return Blend({name: scores[name] for name in names if name in scores}, sample).explained

    best = max(explained(name) for name in kept if prices[name] <= budget)
    for name in sorted(doubtful, key=prices.__getitem__, reverse=True):
        others, alone = [other for other in kept if other != name], explained(name)
        adds = alone >= _HOPELESS * best and explained(*kept) >= _LEAST_GAIN * explained(*others)
        if not (adds or alone >= _AS_GOOD * best if prices[name] <= budget else alone > _FAR_BETTER * best):
            kept = others
    return {name: experts[name] for name in kept}


class Blend:
    """The non-negative weights with which some experts' held-out scores best fit the given labels.

    Attributes:
        explained: The share of the labels' variance that the blend explains. Rare labels count for more than theirs.
        shares: Each expert's part of that.
    """

    def __init__(self, scores: Mapping[str, Float[np.ndarray, "rows labels"]], task: Task) -> None:
        self._scores, self._rates = scores, task.given.rates()
        emphasis, moments = (self._rates * (1 - self._rates)) ** -0.25, np.zeros((len(scores) + 1,) * 2)
        for rows in blocks(len(task), len(emphasis)):
            columns = np.stack([*(own[rows] - self._rates for own in scores.values()), task.targets[rows]])
            columns = (columns * (task.given.known[rows] * emphasis)).reshape(len(columns), -1)
            moments += columns @ columns.T
        root = np.linalg.cholesky(moments + 1e-5 * (moments.trace() + 1) * np.eye(len(moments))).T
        self._weights = scipy.optimize.nnls(root[:, :-1], root[:, -1])[0] if scores else np.zeros(0)
        parts = np.maximum(self._weights * moments[-1, :-1], 0)
        self.explained = float(parts.sum() / max(moments[-1, -1], 1e-9))
        self.shares = dict(zip(scores, (parts / max(parts.sum(), 1e-9)).tolist(), strict=True))

    def scores(self) -> Float[np.ndarray, "rows labels"]:
        """The blended scores."""
        pairs = zip(self._weights.astype(np.float32), self._scores.values(), strict=True)
        return sum((weight * (own - self._rates) for weight, own in pairs), self._rates)


def _sample(task: Task) -> Task:
    """Labels drawn by the root of their rates, and rows among which their positives are up to a half."""
    generator, given = task.run.generator(9), task.given
    chances = np.sqrt(given.labels.sum(axis=0) + 0.01)
    labels = np.sort(generator.choice(len(chances), min(len(chances), _PROBE_LABELS), False, chances / chances.sum()))
    positive = given.labels[:, labels]
    # Each label's positives weigh as much in all as another's, and all of them as much as the other rows.
    annotated = given.known[:, labels].any(axis=1)
    chances = (positive / np.maximum(positive.sum(axis=0), 1)).mean(axis=1) + annotated / len(task)
    order = np.argsort(generator.exponential(size=len(task)) / (chances + 1e-12))
    return task.part(np.sort(order[:_PROBE_ROWS]), labels)
