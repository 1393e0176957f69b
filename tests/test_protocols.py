"""Splits, damage and scaling, against counts worked out in exact arithmetic."""

import dataclasses
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import StandardScaler, normalize

import mvml_jax
from mvml_jax import Dataset, InputError
from mvml_jax.data import damage, scaling
from mvml_jax.data.protocols import Protocol, out_of_fold_splits, training_split


def make(rows=120, views=4, seed=0, **fields):
    generator = np.random.default_rng(seed)
    features = [generator.standard_normal((rows, 3)) for _ in range(views)]
    return Dataset.from_arrays(features, generator.random((rows, 9)) < 0.3, **fields)


@pytest.mark.parametrize(("views", "rate"), [(2, "1/2"), (3, "2/3"), (4, "3/4"), (4, "3/10"), (6, "7/10"), (6, "5/6")])
@pytest.mark.parametrize("rows", [10, 97, 120])
def test_each_view_hides_its_share_and_every_row_keeps_one(rows, views, rate):
    present = damage.hide_views(np.ones((rows, views), bool), float(Fraction(rate)), np.random.default_rng(0))
    assert ((~present).sum(axis=0) == math.floor(Fraction(rate) * rows)).all()
    assert present.any(axis=1).all()


def test_further_hiding_applies_to_what_is_present():
    before = np.random.default_rng(0).random((200, 3)) < [0.9, 0.5, 0.7]
    after = damage.hide_views(before, 0.4, np.random.default_rng(1))
    assert not (after & ~before).any()
    assert_array_equal(after.any(axis=1), before.any(axis=1))
    assert_array_equal(after.sum(axis=0), before.sum(axis=0) - 2 * before.sum(axis=0) // 5)


def test_holdouts_have_the_stated_sizes_and_label_shares():
    data = make(101)
    splits = Protocol(missing_labels=0.7).splits(data)
    assert len({split.test.tobytes() for split in splits}) == 10
    for split in splits:
        assert [len(split.train), len(split.validation), len(split.test)] == [71, 16, 14]
        assert split.known[split.validation].all() and not split.known[split.test].any()
        for side in (data.labels, ~data.labels):
            assert_array_equal((split.known & side)[split.train].sum(0), -(-3 * side[split.train].sum(0) // 10))
        assert_array_equal(split.learnable, split.train)


@pytest.mark.parametrize("noise", [50, 100, 150])
def test_noise_adds_a_rounded_up_count_outside_test_rows(noise):
    data = make()
    splits = Protocol(noise=noise).splits(data)
    assert sorted(np.concatenate([split.test for split in splits])) == list(range(120))
    for split in splits:
        seen, true = split.learnable, data.labels[split.learnable].sum(axis=1)
        assert len(split.validation) == 15 and len(seen) == 96 and split.candidates
        assert (split.labels >= data.labels)[seen].all() and not split.labels[split.test].any()
        assert_array_equal(split.labels[seen].sum(axis=1), np.minimum(true - (-noise * true // 100), 9))


def test_truth_is_seen_in_trusted_rows_only():
    data = make()
    trusted = np.arange(120) < 30
    data = dataclasses.replace(data, truth=data.labels & (np.arange(9) < 4), trusted=trusted, candidates=True)
    split = Protocol().splits(data)[0]
    expected = np.where(trusted[:, None], data.truth, data.labels)
    assert_array_equal(split.labels[split.learnable], expected[split.learnable])


@pytest.mark.parametrize("protocol", [Protocol(), Protocol(missing_views=0.5, missing_labels=0.5, noise=100)])
def test_groups_stay_on_one_side_of_every_split(protocol):
    data = make(groups=np.random.default_rng(0).integers(25, size=120))
    outer = [*protocol.splits(data), training_split(data, 0)]
    for split in outer + out_of_fold_splits(outer[0], 0):
        sides = [set(data.groups[rows]) for rows in (split.train, split.validation, split.test)]
        assert len(set.union(*sides)) == sum(map(len, sides)) and sides[0] and sides[1]


def test_splits_follow_their_seed_alone():
    data, damaged = make(), {"missing_views": 0.5, "missing_labels": 0.5, "noise": 50}
    few, many, other = (Protocol(**damaged, **more).splits(data) for more in ({"folds": 2}, {}, {"split_seed": 1}))
    for name in ("train", "present", "labels", "known"):
        assert_array_equal(getattr(few[1], name), getattr(many[1], name))
        assert not np.array_equal(getattr(few[1], name), getattr(other[1], name))


def test_own_parts_are_kept_and_rows_without_a_view_do_not_train():
    present = np.arange(120)[:, None].repeat(4, axis=1) >= 5
    (split,) = Protocol(split="file").splits(make(parts=["train"] * 100 + ["Test"] * 20, present=present))
    assert sorted(split.learnable) == list(range(5, 100)) and list(split.test) == list(range(100, 120))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing_views": 0.8}, "0.75 at most"),
        ({"missing_labels": 1}, "missing_labels"),
        ({"noise": 0.5}, "percentage"),
        ({"folds": 121}, "120 rows cannot fill"),
        ({"split": "file"}, "no train and test parts"),
        ({"split": "kfld"}, "Did you mean 'kfold'"),
        ({"fold": 3}, "Did you mean 'folds'"),
    ],
)
def test_impossible_protocols_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Protocol.of(options).splits(make())


def test_the_fields_fold_file(public_data):
    data = mvml_jax.load(public_data / "multiview/corel5k_four_view.mat")
    path = str(public_data / "multiview/corel5k_four_view_folds.mat")
    splits = Protocol(fold_file=path).splits(data)
    assert len(splits) == 10
    for split in splits:
        assert [len(split.train), len(split.validation), len(split.test)] == [3500, 750, 749]
        assert_allclose([split.present.mean(), split.known[split.train].mean()], 0.5, atol=0.01)
    with pytest.raises(InputError, match=r"train_fraction=0\.70"):
        Protocol(fold_file=path, train_fraction=0.8).splits(data)


def test_z_scores_equal_scikit_learn_with_offsets_gaps_and_constants(monkeypatch):
    monkeypatch.setattr(scaling, "_SAMPLE_VALUES", 160)
    generator = np.random.default_rng(0)
    view = (generator.standard_normal((60, 4)) * [1, 100, 0, 1] + [0, 0, 7, 1000]).astype(np.float32)
    view[::7, 0] = np.nan
    expected = np.nan_to_num(StandardScaler().fit(view[:45].astype(float)).transform(view))
    assert_allclose(scaling.scale(scaling.fit_scaler(view, np.arange(45)), view), expected, atol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_counts_get_fourth_roots_at_unit_length(form):
    view = np.random.default_rng(0).poisson(0.3, (50, 80)).astype(np.float32)
    unit = normalize(view**0.25)
    expected = (unit - unit[:40].mean(axis=0)) / np.sqrt(unit[:40].var(axis=0).mean())
    assert_allclose(scaling.scale(scaling.fit_scaler(form(view), np.arange(40)), view), expected, atol=1e-4)


def test_a_measurement_among_indicators_gets_z_scores():
    generator = np.random.default_rng(0)
    view = np.column_stack([generator.random((50, 80)) < 0.1, generator.uniform(2e4, 9e4, 50)]).astype(np.float32)
    assert scaling.choose_kind(view, np.arange(50)) == "standard"
