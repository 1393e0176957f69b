"""Thresholds for an objective, hierarchies, and labels that nobody annotated."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import f1_score, precision_recall_curve, precision_score, recall_score
from test_estimator import Ridge

from mvml_jax import Classifier, Dataset, Fitted, InputError, Method
from mvml_jax.data.protocols import training_split
from mvml_jax.models.decisions import Objective, Rules


class Given(Method):
    """Its features are its scores."""

    def fit_one(self, views, run):
        return Fitted(run, {}, held_out=views[0])

    def predict(self, state, batch):
        return batch.views[0]


def drawn(rows, offsets, seed):
    """Scores that rank well but are not calibrated, and the truth."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(rows, len(offsets))) + offsets
    return expit(logits / 2).astype(np.float32), random.random(logits.shape) < expit(logits)


def rules_of(labels, **fields):
    features = np.random.default_rng(0).normal(size=(len(labels), 8))
    return Rules.of(training_split(Dataset.from_arrays(features, labels, **fields), 0))


@pytest.mark.parametrize("seed", range(5))
def test_a_threshold_is_the_best_on_scikit_learns_curve(seed):
    scores, truth = (values.ravel() for values in drawn(200, [-1], seed))
    scores, weights = scores.round(1), np.random.default_rng(seed).integers(0, 3, 200)
    precision, recall, _ = precision_recall_curve(truth, scores, sample_weight=weights)

    def reached(text, metric):
        return metric(truth, scores > Objective.parse(text).threshold(scores, truth, weights), sample_weight=weights)

    assert reached("micro_f1", f1_score) == pytest.approx((2 * precision * recall / (precision + recall)).max())
    assert reached("recall=0.8", recall_score) == pytest.approx(recall[recall >= 0.8].min())
    assert reached("precision=0.6", recall_score) == pytest.approx(recall[precision >= 0.6].max())


def test_objectives_hold_on_new_rows_for_rare_labels_too():
    offsets = np.linspace(-6.5, 0, 12)
    (scores, truth), (new, expected) = drawn(1500, offsets, 0), drawn(40_000, offsets, 1)
    labels = np.where(np.random.default_rng(2).random(truth.shape) < 0.3, np.nan, truth)

    def predicted(objective):
        return Classifier(Given(), objective=objective).fit(scores, labels).predict(new)

    assert np.nansum(labels, axis=0).min() < 12
    assert_allclose(recall_score(expected, predicted("recall=0.8"), average=None), 0.8, atol=0.09)
    assert_allclose(precision_score(expected[:, 6:], predicted("precision=0.7")[:, 6:], average=None), 0.7, atol=0.06)
    micro, macro = predicted("micro_f1"), predicted("macro_f1")
    assert f1_score(expected, macro, average="macro") > f1_score(expected, micro, average="macro") + 0.01
    assert f1_score(expected, micro, average="micro") > f1_score(expected, macro, average="micro")


def test_false_candidates_earn_no_reward():
    scores, truth = drawn(4000, [-4, -3, -3, -2, -2, -1], 0)
    candidates = truth | (np.random.default_rng(1).random(truth.shape) < 0.3)
    aware, naive = (
        Classifier(Given(), objective="recall=0.8", candidates=doubt).fit(scores, candidates).predict(scores)
        for doubt in (True, False)
    )
    assert recall_score(truth, aware, average="macro") == pytest.approx(0.8, abs=0.08)
    assert aware.mean() < 0.5 * naive.mean()


@pytest.mark.parametrize("text", ["f1", "recall", "recall=90", "recall=0", "precision=nan", "macro_f1=1"])
def test_a_wrong_objective_is_refused(text):
    with pytest.raises(InputError, match="recall=P"):
        Classifier("prior", objective=text).fit(np.eye(4), np.eye(4))


def test_held_out_scores_do_not_know_their_rows_and_are_saved(tmp_path):
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(60, 100)), random.random((60, 2)) < 0.5
    model = Classifier(Ridge()).fit(features, labels)
    assert ((model.predict_proba(features) > 0.5) == labels).mean() > 0.85
    assert ((model.held_out_proba_ > 0.5) == labels).mean() < 0.65
    model.save(tmp_path)
    assert_array_equal(Classifier.load(tmp_path, Ridge()).held_out_proba_, model.held_out_proba_)


def test_a_narrower_label_never_scores_above_a_broader_one(tmp_path):
    random = np.random.default_rng(0)
    labels = (random.random((400, 1)) < [0.1, 0.25, 0.5]).astype(float)
    labels = np.column_stack([labels, random.random(400) < 0.3])
    labels[random.random(labels.shape) < 0.2] = np.nan
    assert set(rules_of(labels).within) == {(0, 1), (0, 2), (1, 2)}
    scores = random.random((400, 4)).astype(np.float32)
    Classifier(Given()).fit(scores, labels).save(tmp_path)
    found = Classifier.load(tmp_path, Given()).predict_proba(scores)
    assert (np.diff(found[:, :3]) > 0).all()
    assert_allclose(found, np.column_stack([scores[:, :3].min(1), scores[:, 1:3].min(1), scores[:, 2:]]), atol=1e-5)
    assert_allclose(jax.jit(rules_of(labels).apply)(scores), found)


def test_chance_one_group_and_one_exception_make_no_rule():
    random = np.random.default_rng(0)
    assert not rules_of(random.random((300, 40)) < np.tile([0.04, 0.95], 20)).within
    nested = np.arange(200)[:, None] < [30, 60]
    assert rules_of(nested).within == ((0, 1),)
    assert not rules_of(nested, groups=np.arange(200) // 10).within
    nested[0, 1] = False
    assert not rules_of(nested).within


@pytest.mark.parametrize("objective", [None, "recall=0.9"])
def test_a_label_with_no_positive_is_never_flagged(objective):
    scores, truth = drawn(100, [0, 0, 0], 0)
    model = Classifier(Given(), objective=objective).fit(scores, truth * [1, 0, np.nan])
    assert model.predict(scores).any(axis=0).tolist() == [True, False, False]
    assert not model.predict_proba(scores)[:, 2].any()
    assert [note.split(": ")[-1] for note in model.notes_] == ["label3.", "label2."]
