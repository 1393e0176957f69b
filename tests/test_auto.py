"""`auto` as a whole. Most cases share their shapes, and so their compiled programs."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score

from mvml_jax import Dataset, InputError
from mvml_jax.data import damage
from mvml_jax.data.batch import gather
from mvml_jax.data.protocols import Protocol, training_split
from mvml_jax.data.splits import Run
from mvml_jax.models import registry

LABELS = 8


def draw(rows, seed):
    """Two views of the same width, and labels that depend on both through lines and a circle."""
    random = np.random.default_rng(seed)
    causes = random.standard_normal((rows, 3))
    maps = np.random.default_rng(0).standard_normal((3, 3, LABELS))
    scores = causes @ (maps[0] / np.linalg.norm(maps[0], axis=0))
    scores[:, 0] = 1.3 - np.linalg.norm(causes[:, :2], axis=1) + 0.3
    views = [causes @ mixing + 0.3 * random.standard_normal((rows, LABELS)) for mixing in maps[1:]]
    return [view.astype(np.float32) for view in views], scores + 0.2 * random.standard_normal(scores.shape) > 0.8


VIEWS, TRUTH = draw(250, 1)
NEW_VIEWS, NEW_TRUTH = draw(256, 2)


@dataclasses.dataclass
class Fit:
    data: Dataset
    settings: dict = dataclasses.field(default_factory=dict)
    duplicates: str = "grouped"

    def __post_init__(self):
        self.method = registry.create("auto", self.settings)
        [self.fitted] = self.method.fit(self.data.views, [Run(training_split(self.data, 0, self.duplicates))])
        self.scores = self.predict(np.ones((256, 2), bool))
        assert ((self.scores >= 0) & (self.scores <= 1)).all()

    def predict(self, present):
        return self.method.scores(self.fitted.state, NEW_VIEWS, present, np.arange(256))

    def confidence(self):
        return self.method.confidence(self.data.views, self.fitted)


def fit(views=VIEWS, labels=TRUTH, settings=None, **fields):
    return Fit(Dataset.from_arrays(views, labels, **fields), settings or {})


@pytest.fixture(scope="module")
def damaged():
    random = np.random.default_rng(3)
    labels = damage.add_candidates(TRUTH, np.ones_like(TRUTH), 100, random)
    present = damage.hide_views(np.ones((250, 2), bool), 0.3, random)
    return fit(labels=labels, present=present, known=random.random(labels.shape) < 0.7, candidates=True)


def linear_models(data):
    """One logistic regression for each label's known entries, and the features that they were fitted on."""
    features = np.hstack([view * has_view[:, None] for view, has_view in zip(VIEWS, data.present.T, strict=True)])
    pairs = zip(data.labels.T, data.known.T, strict=True)
    return [LogisticRegression().fit(features[known], labels[known]) for labels, known in pairs], features


def test_it_beats_a_linear_model_under_all_three_kinds_of_damage(damaged):
    models, _ = linear_models(damaged.data)
    linear = np.column_stack([model.decision_function(np.hstack(NEW_VIEWS)) for model in models])
    assert roc_auc_score(NEW_TRUTH, damaged.scores) > roc_auc_score(NEW_TRUTH, linear) + 0.03


def test_it_predicts_the_truth_and_not_the_candidates(damaged):
    assert abs(damaged.scores.mean() - NEW_TRUTH.mean()) < abs(damaged.scores.mean() - 2 * NEW_TRUTH.mean()) / 2
    assert f1_score(NEW_TRUTH, damaged.scores > damaged.fitted.thresholds, average="micro") > 0.7


def test_confidence_finds_false_candidates_and_unknown_positives(damaged):
    confidence, data = damaged.confidence(), damaged.data
    models, features = linear_models(data)
    linear = np.column_stack([model.decision_function(features) for model in models])
    for entries in (data.labels, ~data.known):
        assert (
            roc_auc_score(TRUTH[entries], confidence[entries]) > roc_auc_score(TRUTH[entries], linear[entries]) + 0.03
        )


def test_confidence_leaves_out_the_entry_and_its_group():
    labels = np.repeat(np.random.default_rng(4).random((50, LABELS)) < 0.3, 5, axis=0)
    replicates = [np.repeat(view[:50], 5, axis=0) for view in VIEWS]
    grouped = fit(replicates, labels)
    ungrouped = Fit(grouped.data, duplicates="independent")
    assert roc_auc_score(labels.ravel(), ungrouped.confidence().ravel()) > 0.95
    assert roc_auc_score(labels.ravel(), grouped.confidence().ravel()) < 0.68


def test_hidden_rows_are_never_read_and_sparse_views_give_the_same(damaged):
    data = damaged.data
    views = [np.where(has_view[:, None], view, 1e30) for view, has_view in zip(VIEWS, data.present.T, strict=True)]
    changed = dataclasses.replace(data, views=tuple(sp.csr_array(view, dtype=np.float32) for view in views))
    np.testing.assert_allclose(Fit(changed).scores, damaged.scores, atol=1e-4)


def test_rows_do_not_affect_each_other_and_one_with_no_view_gets_the_rates(damaged):
    present = np.random.default_rng(5).random((256, 2)) < 0.6
    scores = damaged.predict(present)
    np.testing.assert_allclose(scores[present.all(axis=1)], damaged.scores[present.all(axis=1)], atol=1e-5)
    np.testing.assert_allclose(scores[~present.any(axis=1)] - TRUTH.mean(axis=0), 0, atol=0.12)
    with jax.disable_jit():
        eager = damaged.method.predict(damaged.fitted.state, gather(NEW_VIEWS, present, np.arange(256)))
    np.testing.assert_allclose(eager, scores, atol=1e-4)


def test_positives_alone_rank_and_a_prevalence_calibrates_them():
    listed = TRUTH & (np.random.default_rng(6).random(TRUTH.shape) < 0.5)
    plain, told = (fit(labels=listed, known=listed, settings={"prevalence": p}) for p in (0, TRUTH.mean()))
    assert "not calibrated" in plain.fitted.notes[0]
    assert "not calibrated" not in told.fitted.notes[0]
    assert min(roc_auc_score(NEW_TRUTH, each.scores) for each in (plain, told)) > 0.9
    assert told.scores.mean() == pytest.approx(NEW_TRUTH.mean(), rel=0.2)
    assert plain.scores.mean() == pytest.approx(NEW_TRUTH.mean() / 2, rel=0.25)
    with pytest.raises(InputError, match="Give at least"):
        fit(labels=listed, known=listed, settings={"prevalence": 0.01})


def test_trusted_rows_undo_noise_that_follows_the_features():
    labels = TRUTH.copy()
    labels[:, 1] |= TRUTH[:, 2] | TRUTH[:, 3] | TRUTH[:, 4]
    plain, told = (fit(labels=labels, truth=TRUTH, candidates=True, trusted=np.arange(250) < n) for n in (0, 70))
    errors = [abs(each.scores[:, 1].mean() - NEW_TRUTH[:, 1].mean()) for each in (plain, told)]
    assert errors[1] < errors[0] / 3


def test_awkward_data_is_learned_all_the_same():
    views, labels = [view.copy() for view in VIEWS], TRUTH.astype(float)
    views[1][3:] = np.nan
    views[0][200:], labels[200:] = views[0][199], labels[199]
    views[0][:, 0], views[0][5, 1], views[0][6, 2] = 7, np.nan, 1e20
    labels[:30], labels[:, 6], labels[:, 7] = np.nan, 0, np.nan
    result = fit(views, labels)
    assert roc_auc_score(NEW_TRUTH[:, :6], result.scores[:, :6]) > 0.85
    assert result.scores[:, 6].mean() < 0.05


@pytest.mark.parametrize("candidates", [False, True])
def test_thirty_rows_and_one_label(candidates):
    result = fit([view[:30] for view in VIEWS], TRUTH[:30, 1], candidates=candidates)
    assert roc_auc_score(NEW_TRUTH[:, 1], result.scores[:, 0]) > 0.85
    assert np.isfinite(result.confidence()).all()


def test_rows_that_are_all_of_one_group_are_learned_from():
    assert roc_auc_score(NEW_TRUTH, fit(groups=np.zeros(250)).scores) > 0.9


def test_one_row_is_refused():
    with pytest.raises(InputError, match="Give more rows"):
        fit([view[:1] for view in VIEWS], TRUTH[:1])


def test_no_positive_at_all_and_a_view_in_no_row():
    result = fit([VIEWS[0][:30], np.full((30, LABELS), np.nan)], np.zeros(30), candidates=True)
    assert result.scores.max() < 0.1


@pytest.mark.parametrize(
    "settings", [{"effort": "high"}, {"exact_rows": 16, "landmarks": 100}, {"members": "prior", "without": "head"}]
)
def test_each_form_learns_from_damaged_data(damaged, settings):
    scores = Fit(damaged.data, settings).scores
    assert roc_auc_score(NEW_TRUTH, scores) > roc_auc_score(NEW_TRUTH, damaged.scores) - 0.02
    assert np.abs(scores - damaged.scores).max() > 1e-3


@pytest.mark.parametrize(
    "settings", [{"effort": "top"}, {"prevalence": 1}, {"landmarks": 0}, {"members": "dlc"}, {"without": "all"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=str(*settings.values())):
        registry.create("auto", settings)


def test_its_validation_score_is_held_out():
    """Labels that no feature explains can be memorised, but not predicted."""
    generator = np.random.default_rng(0)
    data = Dataset.from_arrays(generator.standard_normal((300, 40)), generator.random((300, 8)) < 0.25)
    split = Protocol().splits(data)[0]
    method = registry.create("auto")
    [fitted] = method.fit(data.views, [Run(split)])
    labels = split.labels[split.validation]
    seen = method.scores(fitted.state, data.views, split.present, split.validation)
    assert np.abs(seen - fitted.validation_scores).max() > 0.01
    assert roc_auc_score(labels, fitted.validation_scores) < 0.62


def test_nothing_in_the_test_rows_reaches_the_model():
    random = np.random.default_rng(6)
    data = Dataset.from_arrays(VIEWS, TRUTH, known=random.random(TRUTH.shape) < 0.8, candidates=True)
    split = Protocol(duplicates="independent").splits(data)[0]
    changed = [view.copy() for view in VIEWS]
    for view in changed:
        view[split.test] = 1e4 * random.standard_normal(view[split.test].shape)
    assert not split.known[split.test].any() and not split.labels[split.test].any()
    [first], [second] = (registry.create("auto").fit(views, [Run(split)]) for views in (VIEWS, changed))
    jax.tree.map(np.testing.assert_array_equal, first.state, second.state)
    np.testing.assert_array_equal(first.validation_scores, second.validation_scores)
    assert first.thresholds == second.thresholds


def test_its_prediction_is_one_traceable_function(damaged):
    batch = gather(NEW_VIEWS, np.ones((256, 2), bool), np.arange(256))
    np.testing.assert_allclose(jax.jit(damaged.method.predict)(damaged.fitted.state, batch), damaged.scores, atol=1e-5)


def test_features_that_say_nothing_give_the_labels_rates():
    constant = [np.ones_like(view) for view in VIEWS]
    result = fit(constant)
    scores = result.method.scores(result.fitted.state, constant, np.ones((250, 2), bool), np.arange(250))
    np.testing.assert_allclose(scores, np.tile(TRUTH.mean(axis=0), (250, 1)), atol=0.02)


def test_a_deciding_column_that_is_empty_for_the_first_time_gives_its_labels_rate():
    labels = TRUTH.copy()
    views = [view.copy() for view in VIEWS]
    views[0][:, 0] = np.random.default_rng(7).permutation(views[0][:, 0])
    labels[:, 0] = views[0][:, 0] > np.quantile(views[0][:, 0], 0.65)
    result, blanked = fit(views, labels), [view.copy() for view in NEW_VIEWS]
    blanked[0][:, 0] = np.nan
    scores = result.method.scores(result.fitted.state, blanked, np.ones((256, 2), bool), np.arange(256))
    np.testing.assert_allclose(scores[:, 0], 0.35, atol=0.06)
    assert roc_auc_score(NEW_TRUTH[:, 1:], scores[:, 1:]) > 0.93
