"""The noise model on generated labels whose truth is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

from mvml_jax.noise.annotations import Annotations
from mvml_jax.noise.batches import next_batch, remaining
from mvml_jax.noise.calibration import calibrated, fit_calibration
from mvml_jax.noise.entries import Entries, chances
from mvml_jax.noise.model import NoiseModel
from mvml_jax.noise.verdicts import Verdicts

OFFSETS = np.array([-1, -1.5, -2, -2.5, -3, -3.5, -4, -5])


def noisy(kind, rows=900, seed=0):
    """The given labels, their exact chances from the features, and the truth."""
    random = np.random.default_rng(seed)
    chance = expit(2 * random.normal(size=(rows, len(OFFSETS))) + OFFSETS)
    truth = random.random(chance.shape) < chance
    recall, false = {
        "clean": (1, 0),
        "uniform": (1, 0.15),
        "missed": (0.5, 0),
        "by features": (0.9, 0.8 * chance),
        "by label": (1, np.where(np.arange(len(OFFSETS)) == 1, 0.5, 0)),
    }[kind]
    given = random.random(chance.shape) < np.where(truth, recall, false)
    return given, np.float32(chance * recall + (1 - chance) * false), truth


def annotations(labels, trusted=0):
    return Annotations(labels, np.ones_like(labels), np.arange(len(labels)) < trusted, np.zeros(len(labels), "f"))


def reviewed(given, scores, truth, batches=4):
    verdicts = Verdicts()
    for _ in range(batches):
        batch = next_batch(NoiseModel(annotations(given), scores, verdicts), 50)
        verdicts += Verdicts.of(np.column_stack([batch.rows, batch.labels, batch.of(given), batch.of(truth)]))
    return NoiseModel(annotations(given), scores, verdicts), verdicts


@pytest.mark.parametrize("kind", ["uniform", "missed", "by features", "by label"])
def test_a_review_finds_errors_and_tells_how_many_remain(kind):
    given, scores, truth = noisy(kind)
    model, verdicts = reviewed(given, scores, truth)
    wrong, left = given != truth, remaining(model)
    by_disagreement = wrong.ravel()[np.argsort(-abs(given - scores), axis=None)[:200]].sum()
    assert len(verdicts) == 200 and verdicts.errors == wrong[verdicts.rows, verdicts.labels].sum()
    assert verdicts.errors >= by_disagreement * (1.3 if kind in ("missed", "by label") else 0.75)
    assert 0.8 * left.low <= wrong.sum() - verdicts.errors <= 1.25 * left.high < 6 * left.low
    after = calibrated(fit_calibration(model, model.sample.weights), scores)
    assert np.mean((after - truth) ** 2) < np.mean((scores - truth) ** 2)
    assert_array_equal(after.argsort(axis=0, kind="stable")[-50:], scores.argsort(axis=0, kind="stable")[-50:])


def test_verdicts_that_find_nothing_leave_few_errors_and_the_scores_alone():
    given, scores, truth = noisy("clean")
    model, verdicts = reviewed(given, scores, truth, 2)
    assert verdicts.errors == 0 and remaining(model).estimate < 0.05 * given.sum()
    assert abs(calibrated(fit_calibration(model, model.sample.weights), scores) - scores).mean() < 0.015


def test_the_mode_is_that_of_scikit_learns_penalised_regression():
    given, scores, truth = noisy("by features", 300)
    model, verdicts = reviewed(given, scores, truth, 2)
    cases = model.cases(Entries(verdicts.rows, verdicts.labels, np.ones(100)))
    # A column so large that its penalty is nothing, with its weight held by heavy rows, stands for the offset.
    design = np.column_stack([cases.design.toarray(), 1e3 * cases.start])
    anchor = np.eye(design.shape[1])[[-1, -1]] * 1e3
    peer = LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    peer.fit(np.vstack([design, anchor]), [*verdicts.truth, 1, 0], [*np.ones(100), 1e6 * expit(1), 1e6 * expit(-1)])
    assert_allclose(model.weights, peer.coef_[0, :-1], atol=0.01)


def test_trusted_rows_teach_the_same_model_and_are_never_chosen():
    given, scores, truth = noisy("by label")
    given[:150] = truth[:150]
    model = NoiseModel(annotations(given, 150), scores)
    after = calibrated(fit_calibration(model, model.sample.weights), scores)
    assert abs(after[:, 1].mean() - truth[:, 1].mean()) < (scores[:, 1].mean() - truth[:, 1].mean()) / 3
    assert next_batch(model, 200).rows.min() >= 150
    assert_array_equal(model.confidence()[:150], truth[:150])


def test_an_even_floor_is_found_only_where_there_is_one():
    floors = {kind: NoiseModel(annotations(noisy(kind)[0]), noisy(kind)[1]) for kind in ("uniform", "by features")}
    assert floors["by features"].evidence.floor == 0 and 0.08 < floors["uniform"].evidence.floor < 0.18
    given, scores, truth = noisy("uniform")
    ours, exact = (average_precision_score(~truth[given], -p[given]) for p in (floors["uniform"].confidence(), scores))
    assert ours > exact - 0.02


def test_a_rare_label_is_no_more_suspect_than_a_common_one():
    given, scores, _ = noisy("clean", 4000)
    confidence = NoiseModel(annotations(given), scores).confidence()
    assert scores[given[:, -1], -1].mean() < 0.5 * scores[given[:, 0], 0].mean()
    assert confidence[given[:, -1], -1].mean() > confidence[given[:, 0], 0].mean() - 0.02


def test_a_second_label_is_not_suspect_where_most_rows_have_one():
    random = np.random.default_rng(0)
    logits = 1.5 * random.normal(size=(3000, 10))
    counts = 1 + (random.random(3000) < 0.15)
    given = (-logits - random.gumbel(size=logits.shape)).argsort().argsort() < counts[:, None]
    scores = np.float32(np.minimum(1.15 * np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), 0.99))
    rows, confidence = given.nonzero()[0], NoiseModel(annotations(given), scores).confidence()[given]
    assert (counts[rows[confidence.argsort()[:100]]] > 1).mean() < (counts[rows] > 1).mean() + 0.2


def test_scores_of_the_truth_and_of_the_given_labels_rank_alike():
    given, scores, truth = noisy("uniform", 2000)
    both = (NoiseModel(annotations(given), own).confidence()[given] for own in (scores, (scores - 0.15) / 0.85))
    assert np.ptp([average_precision_score(~truth[given], -confidence) for confidence in both]) < 0.005


def test_a_batch_gives_up_few_errors_to_learn():
    given, scores, _ = noisy("uniform", 3000)
    model = NoiseModel(annotations(given), scores)
    wrong, batch = abs(given - model.confidence()), next_batch(model, 50)
    assert 0 < np.sort(wrong, axis=None)[-50:].sum() - batch.of(wrong).sum() < 3.5
    assert 0 < batch.of(given).sum() < 50


def test_a_sample_stands_for_all_entries():
    scores = noisy("clean", 5000)[1]
    sample = Entries.drawn(chances(scores, scores > 0, 3000), np.random.default_rng(0))
    assert 2500 < len(sample) < 3200 and sample.weights @ sample.of(scores) == pytest.approx(scores.sum(), rel=0.05)


@pytest.mark.parametrize("labels", [np.zeros((6, 2), bool), np.ones((6, 1), bool), np.eye(3, dtype=bool)])
def test_a_batch_may_be_larger_than_the_data(labels):
    scores = np.float32(labels)
    batch = next_batch(NoiseModel(annotations(labels), scores), 50)
    assert len({*zip(batch.rows, batch.labels, strict=True)}) == len(batch) == labels.size
    every = Verdicts.of(np.column_stack([batch.rows, batch.labels, batch.of(labels), batch.of(labels)]))
    done = NoiseModel(annotations(labels), scores, every)
    assert len(next_batch(done, 50)) == 0 == remaining(done).high
