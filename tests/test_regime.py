"""Lists of positives are told from partial annotation, once, and every method follows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import Dataset
from mvml_jax.data.protocols import Protocol, out_of_fold_splits, training_split
from mvml_jax.data.splits import Run
from mvml_jax.models import registry
from mvml_jax.noise.regime import listed_labels

GENERATOR = np.random.default_rng(0)
FEATURES = GENERATOR.standard_normal((600, 6))
TRUTH, DRAWS = FEATURES > 1.28, GENERATOR.random((600, 6))
FIRST = np.arange(600)[:, None] < 20
ZEROS = ~TRUTH & (np.arange(600)[:, None] < 3) & (np.arange(6) == 0)
LISTS = {
    "plain": {"known": TRUTH},
    "trusted rows": {"known": TRUTH, "truth": TRUTH, "trusted": np.arange(600) < 400},
    "annotated rows": {"known": TRUTH | FIRST},
    "three zeros": {"known": TRUTH | ZEROS},
    "one annotated label": {"known": TRUTH | (np.arange(6) == 0)},
}


@pytest.mark.parametrize("name", ["prior", "linear", "mlp"])
@pytest.mark.parametrize("case", LISTS)
def test_lists_of_positives_keep_their_rates(case, name):
    data = Dataset.from_arrays(FEATURES, TRUTH, **LISTS[case])
    method, split = registry.create(name, {"epochs": 3} if name == "mlp" else {}), training_split(data, 0)
    (fitted,) = method.fit(data.views, [Run(split)])
    scores = method.scores(fitted.state, data.views, data.present, np.arange(600))
    assert_allclose(scores.mean(axis=0), TRUTH.mean(axis=0), atol=0.05)
    for inner in out_of_fold_splits(split, 0):
        assert inner.positives_only == (case != "one annotated label")
        assert_array_equal(inner.counted.all(axis=1), ~np.isin(np.arange(600), inner.test))


@pytest.mark.parametrize(
    ("labels", "known"),
    [
        (TRUTH, DRAWS < 0.83),
        (TRUTH, DRAWS < 0.03),
        (TRUTH, FIRST | (TRUTH & (DRAWS < 0.01))),
        (TRUTH | (DRAWS < 0.5) & TRUTH[::-1], TRUTH | (DRAWS < 0.3)),
        (~TRUTH, DRAWS < 0.9),
        (TRUTH | (np.arange(6) == 0), DRAWS < 0.3),
        (TRUTH[:, :1], DRAWS[:, :1] < 0.2),
    ],
    ids=["assays", "few known", "few rows", "some negatives", "mostly true", "one always true", "one label"],
)
def test_partial_annotation_is_not_taken_for_lists(labels, known):
    assert not listed_labels(labels & known, known).any()


def test_a_protocols_hiding_does_not_change_the_regime():
    (split,) = Protocol(missing_labels=0.9, folds=1).splits(Dataset.from_arrays(FEATURES, ~TRUTH))
    assert not split.listed.any() and split.counted[split.train].mean() < 0.11
