"""Dividing rows into parts that keep each group whole: at random, or with each label spread evenly."""

import dataclasses

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float, Int

from mvml_jax.data import damage
from mvml_jax.data.views import blocks
from mvml_jax.errors import InputError

VALIDATION_SHARE = 0.15
# So many groups are placed one by one: the large ones, then those with the rarest labels. The others are dealt.
_PLACED = 6000
_BANDS = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95)


@dataclasses.dataclass(frozen=True, eq=False)
class Divider:
    """Divides rows by their `groups`. With `labels` the parts are stratified, and without them drawn at random."""

    groups: Int[np.ndarray, " rows"]
    labels: Bool[np.ndarray, "rows labels"] | None = None

    def cut(self, rows: np.ndarray, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """About `count` of the rows, and the others. Neither part is empty if there are two groups."""
        if self.labels is None:
            return cut_order(self.shuffled(rows, generator), self.groups, count)
        count = max(1, min(count, len(rows) - 1))
        part = self._stratified(rows, np.array([count, len(rows) - count]), generator)
        return rows[part == 0], rows[part == 1]

    def hold_out(self, rows: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows as training and validation rows."""
        return self.cut(rows, len(rows) - damage.ceil(VALIDATION_SHARE * len(rows)), generator)

    def folds(self, rows: np.ndarray, count: int, generator: np.random.Generator) -> Int[np.ndarray, " some"]:
        """The fold of each row. The folds have nearly equal sizes."""
        _, member, sizes = np.unique(self.groups[rows], return_inverse=True, return_counts=True)
        if len(sizes) < count:
            unit = "rows" if len(sizes) == len(rows) else "groups"
            raise InputError(f"{len(sizes)} {unit} cannot fill {count} folds. Use fewer folds or more data.")
        if self.labels is not None:
            return self._stratified(rows, (len(rows) + np.arange(count)[::-1]) // count, generator)
        order = generator.permutation(len(sizes))
        fold, load = np.empty(len(sizes), int), [0] * count
        for group in order[np.argsort(-sizes[order], kind="stable")].tolist():
            fold[group] = lightest = load.index(min(load))
            load[lightest] += sizes[group]
        return fold[member]

    def shuffled(self, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """`rows` in a random order that keeps each group together."""
        return rows[np.argsort(generator.permutation(self.groups.max() + 1)[self.groups[rows]], kind="stable")]

    def _stratified(self, rows: np.ndarray, targets: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """The part of each row, for parts of about `targets` rows."""
        assert self.labels is not None
        _, member, sizes = np.unique(self.groups[rows], return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            return np.zeros(len(rows), int)
        counts = _rare_sides(self.labels[rows], member)
        totals = counts.sum(axis=0).astype(float)
        # A group's first column is its size, so each has an entry, and the commonest one.
        rank = np.argsort(np.argsort(totals + generator.random(len(totals)) / 2)).astype(np.int32)
        rarest = np.minimum.reduceat(rank[counts.indices], counts.indptr[:-1])
        # Large groups go first, so that small ones can even out the parts. Chance in their order varies the splits.
        large = np.where(sizes > max(targets.min() / 10, 2), sizes * generator.uniform(0.3, 1, len(sizes)), 0)
        shuffled = generator.permutation(len(sizes))
        order = shuffled[np.lexsort((rarest[shuffled], -large[shuffled]))]

        placed, dealt = order[:_PLACED], order[_PLACED:]
        part = np.empty(len(sizes), int)
        part[placed] = _place(counts[placed].astype(float), totals, targets, generator)
        room = np.maximum(targets - np.bincount(part[placed], sizes[placed], len(targets)), 0).astype(int)
        part[dealt] = _deal(sizes[dealt], room, generator)
        return part[member]


def cut_order(order: np.ndarray, groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cut `order` between the two groups nearest to `count` rows, leaving rows on both sides if it can."""
    edges = np.flatnonzero(np.diff(groups[order])) + 1
    at = edges[np.abs(edges - count).argmin()] if len(edges) else len(order)
    return order[:at], order[at:]


def _rare_sides(labels: np.ndarray, member: np.ndarray) -> sp.csr_array:
    """For each group its size and then, for each label, its count of the label's rarer value.

    Last come its counts of rows with few and with many labels. Without them a small part gets too few of either.
    """
    loads = labels.sum(axis=1)
    bands, common = np.quantile(loads, _BANDS), 2 * labels.sum(axis=0) > len(labels)

    def marks(rows: slice) -> sp.csr_array:
        band = np.searchsorted(bands, loads[rows])[:, None] == np.arange(len(_BANDS) + 1)
        return sp.csr_array(np.hstack([np.ones((len(band), 1), bool), labels[rows] ^ common, band]))

    by_row = sp.vstack([marks(rows) for rows in blocks(*labels.shape)], "csr")
    places = member.astype(np.int32), np.arange(len(member), dtype=np.int32)
    counts = sp.csr_array((np.ones(len(member), np.int32), places)) @ by_row
    counts.sort_indices()
    return counts


def _place(
    counts: sp.csr_array, totals: Float[np.ndarray, " columns"], targets: np.ndarray, generator: np.random.Generator
) -> list[int]:
    """Each group in turn goes to the part, among those with room, that is most behind with its share of its labels.

    A label weighs more the rarer it is. Its first row goes to the largest part, so that it can be learned.
    """
    shares, room, parts = targets / targets.sum(), targets.astype(float), []
    behind, empty = np.zeros((len(totals), len(targets))), np.ones(len(targets), bool)
    urgency = counts.data / totals[counts.indices] ** 2
    # Equal parts differ by a row at most, which must not decide their ties.
    shares = np.full(len(targets), 1 / len(targets)) if np.ptp(targets) <= 1 else shares
    owed, chance = counts.data[:, None] * shares, 1e-6 / totals[0] ** 2 * generator.random((counts.shape[0], len(room)))
    ends = counts.indptr.tolist()
    for at, span in enumerate(map(slice, ends, ends[1:])):
        columns, size = counts.indices[span], counts.data[span.start]
        lags = behind[columns] + owed[span]
        allowed = empty if len(chance) - at <= empty.sum() else room >= min(0.75 * size, room.max())
        part = int(np.where(allowed, (urgency[span, None] * lags).sum(axis=0) + chance[at], -np.inf).argmax())
        lags[:, part] -= counts.data[span]
        behind[columns], empty[part] = lags, False
        room[part] -= size
        parts.append(part)
    return parts


def _deal(sizes: np.ndarray, room: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Parts for groups in a row, in proportion to the parts' room within every stretch of them."""
    part = np.empty(len(sizes), int)
    for size in np.unique(sizes)[::-1]:
        groups = np.flatnonzero(sizes == size)
        quotas = np.diff(np.rint(np.cumsum([0, *room]) * len(groups) / max(room.sum(), 1))).astype(int)
        quotas[room.argmax()] += len(groups) - quotas.sum()
        turns = np.concatenate([(np.arange(quota) + generator.random()) / quota for quota in quotas])
        part[groups] = np.repeat(np.arange(len(room)), quotas)[np.argsort(turns, kind="stable")]
        room = np.maximum(room - size * quotas, 0)
    return part
