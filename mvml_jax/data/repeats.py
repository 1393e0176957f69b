"""Exact and near repeats among the rows, from their features alone, in nearly linear time."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from jaxtyping import Bool, Float, Int

from mvml_jax.data.sketch import WIDTH, Sketcher
from mvml_jax.data.views import blocks

Links: TypeAlias = Int[np.ndarray, "2 links"]

MOST_ROWS_FOR_NEAR = 1_000_000
"""Among more rows, only exact repeats are found: the search for near ones holds a sketch of every row."""

# What more than this share of the rows have in common is the data's shape, and no repeat. It would also fill a fold.
_LARGEST_SHARE = 0.1
# Equal rows are ordinary once a row can expect this many by chance, as in a table of a few coded columns.
_CHANCE_COPIES = 0.25
# Near repeats are this much nearer to each other than to any other row: a few rows, and a large cluster.
_GAP, _CLUSTER_GAP = 0.5, 0.03
# They are also this near against the nearest quarter of the rows, and nearer the more there are of them.
_NEAR = 0.35
# In few dimensions such gaps are common, so a gap must also be this unlikely.
_CHANCE_GAP = 0.002
# Once this share of the rows have near repeats, rows about as near as the nearer of those need only a narrow gap.
_MANY_NEAR, _LIKE_NEAR, _NARROW_GAP, _CHANCE_NARROW = 0.02, 1.6, 0.8, 0.03
_TREES, _LEAF_ROWS, _ALL_PAIRS_ROWS = 4, 512, 1024
_VIEWS_SEARCHED_ALONE = 6


def repeat_sets(views: Sequence[Any], present: Bool[np.ndarray, "rows views"]) -> Int[np.ndarray, " rows"]:
    """A number for each row, which it shares with its repeats. Rows with no view, or only zeros, have none.

    Rows that have different views are repeats if they agree in all the views that they share.
    """
    generator = np.random.default_rng(0)
    present = present[:, (occupied := np.flatnonzero(present.any(axis=0)).tolist())]
    sketchers = [
        Sketcher.of(views[at], np.flatnonzero(has), generator) for at, has in zip(occupied, present.T, strict=True)
    ]
    links = [_search(sketchers, present, generator)]
    # Views that are missing in the same rows are searched as one.
    bundles: dict[bytes, list[int]] = {}
    for at, has in enumerate(present.T):
        bundles.setdefault(has.tobytes(), []).append(at)
    telling = sorted(bundles.values(), key=lambda bundle: sum(sketchers[at].coincidence for at in bundle))
    for bundle in telling[:_VIEWS_SEARCHED_ALONE] if len(bundles) > 1 else []:
        found = _search([sketchers[at] for at in bundle], present[:, bundle], generator)
        found = found[:, (present[found[0]] != present[found[1]]).any(axis=1)]
        links.append(found[:, _agree(sketchers, present, found, generator)])
    sets = _components(len(present), np.hstack(links))
    too_large = np.bincount(sets)[sets] > _LARGEST_SHARE * len(sets)
    return _numbered(np.where(too_large, len(sets) + np.arange(len(sets)), sets))


def joined(groups: Int[np.ndarray, " rows"], sets: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """The groups, merged where they share a set of repeats, as far as no merged group grows too large for a fold."""
    firsts = np.unique(sets, return_index=True)[1][sets]
    links = np.stack([groups, groups[firsts]])
    links, sizes = links[:, links[0] != links[1]], np.bincount(groups)
    merged = _components(len(sizes), links)
    too_large = np.bincount(merged, sizes)[merged] > _LARGEST_SHARE * len(groups)
    merged = np.where(too_large, len(sizes) + np.arange(len(sizes)), merged)
    if too_large[links[0]].any():
        from scipy.cluster.hierarchy import DisjointSet

        forest, size = DisjointSet(np.flatnonzero(too_large).tolist()), sizes.tolist()
        for pair in np.unique(links[:, too_large[links[0]]], axis=1).T.tolist():
            first, second = map(forest.__getitem__, pair)
            if (total := size[first] + size[second]) <= _LARGEST_SHARE * len(groups) and forest.merge(first, second):
                size[forest[first]] = total
        merged[too_large] = [len(sizes) + forest[group] for group in forest]
    return _numbered(merged[groups])


def _search(sketchers: list[Sketcher], present: np.ndarray, generator: np.random.Generator) -> Links:
    """Links between the rows that repeat each other in these views."""
    if len(present) > MOST_ROWS_FOR_NEAR:
        return _search_equal(sketchers, present, generator)
    sketches = np.zeros((len(present), WIDTH), np.float32)
    blank = np.ones(len(present), bool)
    for sketcher, has in zip(sketchers, present.T, strict=True):
        own = sketcher(np.flatnonzero(has))
        blank[has] &= ~own.any(axis=1)
        sketches[has] += own - np.rint(own.mean(axis=0, dtype=np.float64)).astype(np.float32)
    rows = np.flatnonzero(~blank & _telling(sketchers, present))
    hashes = sketches[rows].view(np.uint32) @ generator.integers(2**63, size=WIDTH, dtype=np.uint64)
    _, firsts, member = np.unique(hashes, return_index=True, return_inverse=True)
    links, distinct = [np.stack([rows, rows[firsts][member]])], np.sort(rows[firsts])
    few = max(len(distinct) // 25, 4)
    if len(distinct) > 2 * few:
        for _ in range(1 if len(distinct) <= _ALL_PAIRS_ROWS else _TREES):
            links += [leaf[_near(sketches[leaf], few)] for leaf in _leaves(sketches, distinct, generator)]
    found = np.hstack(links)
    return found[:, found[0] != found[1]]


def _search_equal(sketchers: list[Sketcher], present: np.ndarray, generator: np.random.Generator) -> Links:
    """Links between the rows that are equal in these views. Of a row's sketch, only a hash is kept."""
    hashes = np.zeros(len(present), np.uint64)
    for sketcher, has in zip(sketchers, present.T, strict=True):
        rows, factors = np.flatnonzero(has), generator.integers(2**63, size=WIDTH, dtype=np.uint64)
        for block in blocks(len(rows), WIDTH):
            hashes[rows[block]] += sketcher(rows[block]).astype(np.int64).view(np.uint64) @ factors
    rows = np.flatnonzero((hashes != 0) & _telling(sketchers, present))
    rows = rows[np.argsort(hashes[rows], kind="stable")]
    equal = np.flatnonzero(np.diff(hashes[rows]) == 0)
    return np.stack([rows[equal + 1], rows[equal]])


def _telling(sketchers: list[Sketcher], present: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """The rows that chance would seldom make equal to another."""
    chance_copies = present.any(axis=1).sum() * np.exp(present @ [one.coincidence for one in sketchers])
    return chance_copies < _CHANCE_COPIES


def _leaves(sketches: np.ndarray, rows: np.ndarray, generator: np.random.Generator) -> Iterator[np.ndarray]:
    """The rows in small sets that seldom part near rows, by halving them along random directions."""
    depth = 0 if len(rows) <= _ALL_PAIRS_ROWS else int(np.ceil(np.log2(len(rows) / _LEAF_ROWS)))
    heights = generator.choice(np.array([-1, 1], np.float32), (depth, WIDTH)) @ sketches.T
    waiting = [(generator.permutation(rows), 0)]
    while waiting:
        rows, level = waiting.pop()
        if level == depth:
            yield rows
        else:
            lower = heights[level, rows] < np.median(heights[level, rows])
            # Ties could leave one side empty, and then any cut will do.
            lower = lower if 4 * lower.sum() > len(rows) else np.arange(len(rows)) % 2 == 0
            waiting += [(rows[lower], level + 1), (rows[~lower], level + 1)]


def _near(sketches: Float[np.ndarray, "rows width"], few: int) -> Links:
    """Links from each row to its nearest rows, if a wide gap lies between those and all others.

    Up to `few` rows may be replicates of one sample. More may be a class of samples, so their gap must be wider.
    """
    points = sketches.astype(np.float64) - sketches[0]
    norms = np.einsum("ij,ij->i", points, points)[:, None]
    ones = np.ones_like(norms)
    squared = (np.hstack([points, norms, ones]) @ np.hstack([-2 * points, ones, norms]).T).astype(np.float32)
    np.fill_diagonal(squared, np.inf)
    ranks = np.arange(1, max(len(points) // 4, 4) + 1)

    probes = np.maximum(np.sort(squared[:48])[:, : len(ranks) + 1], 1)
    # In m dimensions, the jth neighbour is nearer than r times the next with probability r ** (j m).
    steps = np.median(ranks[:16] * np.log(probes[:, 1:17] / probes[:, :-1][:, :16])) / np.log(2)
    limits = np.median(probes[:, -1]) * (_NEAR / ranks**0.2) ** 2

    rows = np.flatnonzero(squared.min(axis=1) < limits[0])
    ordered = np.sort(squared[rows])[:, : len(ranks) + 1]

    def radii_within(gaps: np.ndarray, chance: float, limits: np.ndarray) -> np.ndarray:
        gaps = np.minimum(gaps**2, chance ** (steps / ranks)).astype(np.float32)
        inside = ordered[:, :-1] < np.minimum(gaps * ordered[:, 1:], limits.astype(np.float32))
        return np.where(inside, ordered[:, :-1], -np.inf).max(axis=1)

    radii = radii_within(np.where(ranks < few, _GAP, _CLUSTER_GAP), _CHANCE_GAP, limits)
    if np.isfinite(radii).sum() >= max(_MANY_NEAR * len(points), 6):
        like = np.minimum(limits, _LIKE_NEAR**2 * np.quantile(radii[np.isfinite(radii)], 0.1))
        radii = np.maximum(radii, radii_within(np.where(ranks <= 3, _NARROW_GAP, 0), _CHANCE_NARROW, like))
    rows, radii = rows[np.isfinite(radii)], radii[np.isfinite(radii)]
    return np.stack([rows, (squared[rows] <= radii[:, None]).argmax(axis=1)])


def _agree(
    sketchers: list[Sketcher], present: np.ndarray, links: Links, generator: np.random.Generator
) -> Bool[np.ndarray, " links"]:
    """Which linked rows are, in every view that both have, much nearer than two rows usually are."""
    agree = np.ones(links.shape[1], bool)
    for sketcher, has in zip(sketchers, present.T, strict=True):
        if (both := agree & has[links].all(axis=0)).any():
            pairs = np.hstack([generator.choice(np.flatnonzero(has), (2, 128)), links[:, both]])
            squared = np.square(sketcher(pairs[0]) - sketcher(pairs[1]), dtype=np.float64).sum(axis=1)
            agree[both] = squared[128:] <= _GAP**2 * np.median(squared[:128])
    return agree


def _components(count: int, links: Links) -> np.ndarray:
    from scipy.sparse.csgraph import connected_components

    graph = sp.coo_array((np.ones(links.shape[1], bool), tuple(links)), (count, count))
    return connected_components(graph, directed=False)[1]


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
