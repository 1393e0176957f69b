"""Which entries to review next, and how many errors remain."""

import dataclasses

import numpy as np

from mvml_jax.noise.entries import Entries
from mvml_jax.noise.model import Cases, NoiseModel

# To know the number of true labels better by 1% of it, in standard deviation, is worth 1% of this many errors found.
_WORTH_OF_KNOWING = 170
# The most errors that a batch may expect to give up for that, for each of its entries.
_SPARED = 0.05
# Beyond this many entries a batch follows the chances of error alone, as further ones teach little.
_PLANNED = 100
_COVERAGE = 0.9
# The posterior takes the model's form for granted, and reviews seldom reach the bulk of the entries. So the interval
# spans at least this factor on either side of the estimate.
_LEAST_FACTOR = 1.65


@dataclasses.dataclass(frozen=True)
class Remaining:
    """How many given entries are still wrong: a median, and the ends of a 90% interval."""

    estimate: int
    low: int
    high: int


def remaining(model: NoiseModel) -> Remaining:
    """The errors among the entries that were neither reviewed nor trusted."""
    entries, _, wrong = _open(model)
    means, variances = entries.weights @ wrong, entries.weights @ (wrong * (1 - wrong))
    totals = means + np.sqrt(variances) * np.random.default_rng(2).standard_normal((20, len(means)))
    low, median, high = np.quantile(totals, [(1 - _COVERAGE) / 2, 0.5, (1 + _COVERAGE) / 2])
    counts = median, min(low, median / _LEAST_FACTOR), max(high, median * _LEAST_FACTOR)
    return Remaining(*np.rint(np.clip(counts, 0, model.open.sum())).astype(int).tolist())


def next_batch(model: NoiseModel, size: int) -> Entries:
    """The entries most worth a verdict, the likeliest errors first.

    An entry is worth its chance of being wrong, plus what its verdict would tell of the numbers of false and of missed
    labels. Each choice lowers what similar entries can still tell, so a batch spreads over labels and scores.
    """
    entries, cases, draws = _open(model)
    design, wrong, positive = cases.design, draws.mean(axis=1), entries.of(model.given.labels)
    worth, information = np.where(entries.of(model.reviewed), np.nan, wrong), wrong * (1 - wrong)
    size = min(size, int(np.count_nonzero(~np.isnan(worth))))
    # The two numbers, as linear in the weights: their variance, and their covariance with each entry's log odds.
    slopes = design.T @ ((entries.weights * information)[:, None] * np.column_stack([positive, ~positive]))
    unknown, covariance = (slopes * model.covariance_times(slopes)).sum(), design @ model.covariance_times(slopes)
    variance, told = (design @ model.draws).var(axis=1), np.zeros((min(size, _PLANNED), len(entries)))
    true = entries.weights @ abs(positive - wrong) + model.answers.sum() + 1
    # An entry costs what it falls short of the likeliest errors, one of which it would displace.
    cost, budget = np.maximum(-np.sort(-worth)[:size].max(initial=-1) - wrong, 0), _SPARED * size
    for step in range(len(told)):
        gain = (covariance**2).sum(axis=1) * information / (1 + information * variance)
        knowing = _WORTH_OF_KNOWING * gain / (2 * np.sqrt(max(unknown, 1e-9)) * true)
        best = np.nanargmax(worth + knowing * (cost <= budget))
        worth[best], budget = -np.inf, budget - cost[best]
        shared = design @ model.covariance_times(design[[best]].toarray()[0]) - told[:step, best] @ told[:step]
        weight = information[best] / (1 + information[best] * shared[best])
        unknown -= weight * (covariance[best] ** 2).sum()
        covariance -= np.outer(weight * shared, covariance[best])
        variance, told[step] = np.maximum(variance - weight * shared**2, 0), np.sqrt(weight) * shared
    chosen = entries[np.argsort(np.where(np.isinf(worth), -2, -worth), kind="stable")[:size]]
    return chosen[np.argsort(-abs(chosen.of(model.given.labels) - model.confidence_of(chosen)), kind="stable")]


def _open(model: NoiseModel) -> tuple[Entries, Cases, np.ndarray]:
    """The sample's open entries, their terms, and their chances of being wrong under each draw."""
    entries = model.sample[model.sample.of(model.open)]
    cases = model.cases(entries)
    return entries, cases, abs(entries.of(model.given.labels)[:, None] - cases.truth(model.draws))
