"""Repeated rows stay on one side of every split, labels are spread evenly, and the field's splits are unchanged."""

import hashlib

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from mvml_jax import Dataset, InputError
from mvml_jax.data import partitions
from mvml_jax.data.protocols import Protocol, fold_numbers, out_of_fold_splits, training_split
from mvml_jax.data.raw import RawView
from mvml_jax.data.repeats import joined, repeat_sets


@pytest.fixture
def generator():
    return np.random.default_rng(0)


def sets_of(*views, present=None):
    data = Dataset.from_arrays(list(views), present=present)
    return repeat_sets(data.views, data.present)


def assert_same_partition(found, expected):
    assert len(set(found)) == len(set(expected)) == len(set(zip(found, expected, strict=True)))


def every_split(data, **options):
    outer = [*Protocol(**options).splits(data), training_split(data, 0)]
    return outer + out_of_fold_splits(outer[0], 0)


@pytest.mark.parametrize(("samples", "copies", "noise"), [(100, 2, 0), (100, 3, 0.1), (2000, 2, 0.02), (40, 30, 0.05)])
def test_repeats_are_found_whatever_the_units(generator, samples, copies, noise):
    origin = generator.permutation(np.arange(samples * copies) % samples)
    view = generator.standard_normal((samples, 30))[origin] + noise * generator.standard_normal((len(origin), 30))
    view[origin % 7 == 0, 3] = np.nan
    assert_same_partition(sets_of(view * np.geomspace(1e-4, 1e5, 30) + (np.arange(30) == 29) * 1.7e9), origin)


def test_where_repeats_are_common_those_with_a_close_neighbour_are_found_too(generator):
    samples = generator.standard_normal((300, 30))
    samples[:40] = samples[40:80] + 0.35 * generator.standard_normal((40, 30))
    sets = sets_of(np.vstack([samples, samples + 0.22 * generator.standard_normal((300, 30))]))
    assert (sets[:80] == sets[300:380]).mean() > 0.9 and len(set(sets)) >= 255


@pytest.mark.parametrize("width", [3000, 2**20])
def test_documents_that_lost_a_word_are_repeats(generator, width):
    words = generator.integers(width, size=(150, 60))
    rows = np.repeat(np.arange(300), 60)
    values = (rows < 150) | (np.arange(len(rows)) % 60 > 0)
    view = sp.csr_array((values, (rows, np.tile(words.ravel(), 2))), (300, width), np.float32)
    assert_same_partition(sets_of(view), np.arange(300) % 150)
    if width < 10_000:
        assert_array_equal(sets_of(view.toarray()), sets_of(view))


def test_texts_that_nearly_repeat_are_found(generator):
    texts = [" ".join(map(str, generator.integers(10**5, size=30))) for _ in range(100)]
    view = RawView.of([*texts, *(f"{text}!" for text in texts), None, None])
    assert_same_partition(repeat_sets([view], view.present[:, None]), [*range(100), *range(102)])


def test_rows_with_different_views_must_agree_in_all_that_they_share(generator):
    origin = np.arange(200) % 100
    first, second, third = generator.standard_normal((3, 100, 12))[:, origin]
    second[100:150] = generator.standard_normal((50, 12))
    present = np.ones((200, 3), bool)
    present[100:, 2] = False
    expected = np.where(origin < 50, np.arange(200), origin)
    assert_same_partition(sets_of(first, second, third, present=present), expected)


ORDINARY = {
    "codes": lambda g: g.integers(3, size=(600, 4)),
    "indicators": lambda g: np.eye(3)[g.integers(3, size=(600, 5))].reshape(600, -1),
    "clusters": lambda g: g.uniform(-10, 10, (8, 20))[np.arange(600) % 8] + g.standard_normal((600, 20)),
    "one row again and again": lambda g: g.standard_normal((600, 20))[np.maximum(np.arange(600), 200)],
    "rows of zeros": lambda g: g.standard_normal((600, 20)) * (np.arange(600) > 40)[:, None],
    "rows with no view": lambda g: np.where(np.arange(600)[:, None] > 40, g.standard_normal((600, 20)), np.nan),
    "spikes": lambda g: np.where(np.arange(600)[:, None] % 40 == np.arange(12), 999999, g.standard_normal((600, 12))),
    "two columns": lambda g: g.standard_normal((600, 2)),
    "one column": lambda g: g.standard_normal((600, 1)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_rows_are_not_merged(generator, name):
    sizes = np.bincount(sets_of(ORDINARY[name](generator)))
    assert len(sizes) > 570 and sizes.max() <= 5


def test_repeats_do_not_chain_groups_into_one():
    groups, sets = np.arange(200) // 4, (np.arange(200) + 1) // 2
    merged = joined(groups, sets)
    assert np.bincount(merged).max() == 20 and len(set(zip(groups, merged, strict=True))) == 50


@pytest.mark.parametrize("options", [{}, {"missing_views": 0.4, "folds": 2}])
def test_repeats_and_groups_stay_on_one_side_of_every_split(generator, options):
    origin, groups = np.arange(240) % 120, np.minimum(np.arange(240) // 3, np.arange(240) % 120 + 40)
    views = list(generator.standard_normal((2, 120, 8))[:, origin] + 0.01 * generator.standard_normal((2, 240, 8)))
    data = Dataset.from_arrays(views, generator.random((240, 4)) < 0.3, groups=groups)
    for split in every_split(data, **options):
        for together in (origin, groups):
            sides = [set(together[rows]) for rows in (split.train, split.validation, split.test)]
            assert len(set.union(*sides)) == sum(map(len, sides)) and sides[0] and sides[1]


def test_training_rows_that_repeat_a_files_own_test_rows_are_left_out(generator):
    view = generator.standard_normal((100, 10))[np.r_[:100, 75:90]]
    labels, parts = generator.random((115, 3)) < 0.4, np.where(np.arange(115) < 85, "train", "test")
    data = Dataset.from_arrays(view, labels, parts=parts)
    (split,) = Protocol(split="file").splits(data)
    assert (list(split.test), sorted(split.learnable), split.purged) == ([*range(85, 115)], [*range(75)], 10)
    assert len(Protocol(split="file", duplicates="independent").splits(data)[0].learnable) == 85
    twice = Dataset.from_arrays(np.tile(view[:50], (2, 1)), labels[:100], parts=np.repeat(["train", "test"], 50))
    with pytest.raises(InputError, match="--duplicates=independent"):
        Protocol(split="file").splits(twice)


@pytest.mark.parametrize(
    ("grouped", "expected"),
    [
        (False, ["4b000760b744", "6ba70a189c98", "67f189878edf"]),
        (True, ["526a66b9bffe", "e71f79171b83", "4287d81868f9"]),
    ],
)
def test_independent_splits_are_those_of_the_first_release(generator, grouped, expected):
    """The hashes come from version 0.1.0."""

    def digest(splits):
        names = ("train", "validation", "test", "present", "labels", "known")
        arrays = (getattr(split, name).astype(np.int64).tobytes() for split in splits for name in names)
        return hashlib.sha256(b"|".join(arrays)).hexdigest()[:12]

    view, labels = np.tile(generator.standard_normal((60, 4)), (2, 1)), generator.random((120, 5)) < 0.3
    groups = generator.integers(25, size=120) if grouped else None
    parts = (groups if grouped else np.arange(120)) % 3
    data = Dataset.from_arrays([view[:, :2], view[:, 2:]], labels, groups=groups, parts=parts)
    protocols = [{}, {"missing_views": 0.3, "missing_labels": 0.5, "noise": 50}, {"split": "file"}]
    outer = [split for options in protocols for split in Protocol(**options, duplicates="independent").splits(data)]
    found = outer, [training_split(data, 1, "independent")], out_of_fold_splits(outer[1], 2)
    assert [digest(splits) for splits in found] == expected


@pytest.mark.parametrize("seed", range(5))
def test_labels_with_two_positives_always_keep_one_in_training(seed):
    generator = np.random.default_rng(seed)
    labels = generator.random((80, 12)) < 0.4
    labels[:, 4:] = generator.random((80, 8)).argsort(axis=0) < 2
    data = Dataset.from_arrays(generator.standard_normal((80, 5)), labels)
    splits = [split for kind in ("kfold", "holdout") for split in Protocol(kind, split_seed=seed).splits(data)]
    for split in [*splits, *out_of_fold_splits(training_split(data, seed), seed)]:
        assert split.labels[split.train].any(axis=0).all()


@pytest.mark.parametrize("placed", [20, 6000])
def test_folds_have_even_sizes_and_label_counts(generator, monkeypatch, placed):
    monkeypatch.setattr(partitions, "_PLACED", placed)
    labels = generator.choice(6, 1000, p=[0.01, 0.02, 0.07, 0.2, 0.3, 0.4])[:, None] == np.arange(6)
    split = training_split(Dataset.from_arrays(generator.standard_normal((1000, 20)), labels), 0)
    fold = fold_numbers(split, np.arange(1000), 0)
    assert list(np.bincount(fold)) == [200] * 5 and len(split.validation) == 150
    assert np.ptp([labels[fold == at].sum(axis=0) for at in range(5)], axis=0).max() <= 2
    assert np.abs(labels[split.validation].sum(axis=0) - 0.15 * labels.sum(axis=0)).max() < 2


@pytest.mark.parametrize("sizes", [[50, 20, 10, 10, 10], [96, 1, 1, 1, 1], list(range(5, 30))])
def test_uneven_groups_leave_no_part_empty_and_holdouts_differ(generator, sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    view, labels = generator.standard_normal((len(groups), 9)), generator.random((len(groups), 3)) < 0.3
    data = Dataset.from_arrays(view, labels, groups=groups)
    folds, holdouts = (Protocol(kind).splits(data) for kind in ("kfold", "holdout"))
    assert all(len(split.train) and len(split.test) for split in folds + holdouts)
    assert all(len(split.validation) for split in folds)
    if len(sizes) > 5:
        assert all(abs(len(split.test) / len(groups) - 0.2) < 0.03 for split in folds)
        assert all(abs(len(split.test) / len(groups) - 0.15) < 0.03 for split in holdouts)
        assert len({split.test.tobytes() for split in holdouts}) == 10
