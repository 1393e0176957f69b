"""Paired t-tests and the Friedman test, on SciPy."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float
from scipy import stats

LEVEL = 0.05


@dataclasses.dataclass(frozen=True)
class Paired:
    """The mean of paired differences, and two-sided p-values: the plain t-test's, and Nadeau and Bengio's."""

    difference: float
    p: float
    corrected_p: float


def paired_t_test(differences: Float[np.ndarray, " splits"], test_per_training_row: float) -> Paired:
    """Test two or more differences. Splits share training rows, so the plain test finds too many differences."""
    count, mean = len(differences), float(np.mean(differences))
    if np.ptp(differences) < 1e-12:
        return Paired(mean, *[float(abs(mean) < 1e-12)] * 2)
    plain = stats.ttest_1samp(differences, 0)
    corrected = plain.statistic / math.sqrt(1 + count * test_per_training_row)
    return Paired(mean, float(plain.pvalue), float(2 * stats.t.sf(abs(corrected), count - 1)))


@dataclasses.dataclass(frozen=True)
class Friedman:
    """The Friedman test in Iman and Davenport's F form, with Nemenyi's critical difference of mean ranks."""

    ranks: list[float]
    statistic: float
    critical_value: float
    p: float
    critical_difference: float


def friedman_test(losses: Float[np.ndarray, "blocks methods"]) -> Friedman:
    """Rank three or more methods in two or more blocks. The lowest value has rank 1."""
    blocks, methods = losses.shape
    chi_square = stats.friedmanchisquare(*losses.T).statistic if np.ptp(losses, axis=1).any() else 0.0
    # The gap is 0 when all blocks agree on the order.
    gap = blocks * (methods - 1) - chi_square
    statistic = (blocks - 1) * chi_square / gap if gap > 1e-9 else math.inf
    distribution = stats.f(methods - 1, (methods - 1) * (blocks - 1))
    spread = stats.studentized_range.ppf(1 - LEVEL, methods, np.inf)
    return Friedman(
        ranks=stats.rankdata(losses, axis=1).mean(axis=0).tolist(),
        statistic=float(statistic),
        critical_value=float(distribution.isf(LEVEL)),
        p=float(distribution.sf(statistic) if gap > 1e-9 else _chance_of_agreeing(losses)),
        critical_difference=float(spread * math.sqrt(methods * (methods + 1) / (12 * blocks))),
    )


def _chance_of_agreeing(losses: Float[np.ndarray, "blocks methods"]) -> float:
    """The exact p-value where all blocks rank alike. Methods that tie leave fewer distinct orders to agree on."""
    ties = np.unique(losses[0], return_counts=True)[1].tolist()
    orders = math.factorial(sum(ties)) // math.prod(map(math.factorial, ties))
    return (1 / orders) ** (len(losses) - 1)
