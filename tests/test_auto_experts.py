"""The experts of `auto` against the libraries that they stand on, and the stack's promises about them."""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import mvml_jax
from mvml_jax import Dataset
from mvml_jax.data.batch import gather
from mvml_jax.data.protocols import training_split
from mvml_jax.data.splits import Run
from mvml_jax.models import boosting, registry
from mvml_jax.models.auto import selection, stack
from mvml_jax.models.auto.experts.kernel import expert as kernel
from mvml_jax.models.auto.experts.logistic import Regressions
from mvml_jax.models.auto.experts.member import Member, members_of
from mvml_jax.models.auto.task import Expert, Opinion, Task, from_logits

EXPERTS = stack.EXPERTS | {"member": Member(registry.create("linear"))}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def task_of(views, labels, **fields):
    data = Dataset.from_arrays(views, labels, **fields)
    return Task.of(data.views, Run(training_split(data, 0)), 0)


def words(random, rows):
    """Rows of 20 words out of 9,000, and two labels that each follow a word."""
    matrix = sp.lil_array(sp.random_array((rows, 9000), density=20 / 9000, rng=random))
    labels = random.random((rows, 2)) < 0.3
    matrix[:, [17, 8999]] = labels
    return sp.csr_array(matrix, dtype=np.float32), labels


@pytest.mark.parametrize("leaves", [2, 12, 32])
def test_trees_as_arrays_score_as_lightgbm_does(random, leaves):
    features = random.standard_normal((500, 6), np.float32).round(1)
    features[:, 2:][random.random((500, 4)) < 0.2] = np.nan
    labels = np.isnan(features[:, 2]) ^ (features[:, 0] * features[:, 1] > 0)
    settings = {"num_leaves": leaves, "min_data_in_leaf": 3}
    boosters = [
        boosting.new_booster(boosting.binned(features, settings), own, np.ones(500), settings)
        for own in (labels, np.arange(500) < 1)
    ]
    for booster in boosters * 20:
        booster.update()
    state = boosting.packed([boosting.trees_of(b, 15, np.arange(6), at) for at, b in enumerate(boosters)], np.zeros(2))
    found = boosting.logits(state, gather([features[:, :4], features[:, 4:]], np.ones((500, 2), bool), np.arange(500)))
    expected = np.column_stack([booster.predict(features, num_iteration=15, raw_score=True) for booster in boosters])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_linear_expert_gives_the_rates_where_no_feature_varies(random):
    features = np.ones((500, 10), np.float32)
    task = task_of(features, random.random((500, 10)) < 0.3)
    state = EXPERTS["linear"].fit(task).state
    found = EXPERTS["linear"].evidence(state, gather([features], task.present, np.arange(1)))["probability"]
    np.testing.assert_allclose(found[0], task.given.labels.mean(axis=0), atol=0.01)


def test_the_linear_expert_follows_a_bend_an_empty_cell_and_a_rare_flag_despite_wild_cells(random):
    features = random.standard_normal((1200, 4), np.float32)
    features[:, 2] = np.arange(1200) % 120 == 0
    labels = np.column_stack([abs(features[:, 0]) > 1, random.random(1200) < 0.3, features[:, 2] > 0])
    features[labels[:, 1], 1], features[[1, 2], [0, 2]] = np.nan, 999999
    task = task_of(features, labels)
    opinion = EXPERTS["linear"].fit(task)
    found = jax.jit(EXPERTS["linear"].evidence)(opinion.state, gather([features], task.present, np.arange(1200)))
    assert roc_auc_score(task.given.labels, opinion.scores, average=None).min() > 0.98
    assert roc_auc_score(labels, found["logit"][:1200], average=None).min() > 0.98


def test_the_regressions_are_scikit_learns_on_each_folds_known_rows(random):
    features = random.standard_normal((200, 5), np.float32)
    labels = np.where(random.random((200, 2)) < 0.2, np.nan, random.random((200, 2)) < expit(features[:, :2] - 1))
    task = task_of(features, labels, weights=random.uniform(0.5, 2, 200))
    features = features[task.rows]
    problem = Regressions(task, {"all": features}, np.arange(2))
    found = problem.held_out(problem.solve(0.01, 40))
    for (outside, inside), label in zip(task.folds, (0, 1), strict=False):
        rows = outside[task.given.known[outside, label]]
        model = LogisticRegression(C=100, tol=1e-8).fit(
            features[rows], task.given.labels[rows, label], task.weights[rows]
        )
        np.testing.assert_allclose(found[inside, label], model.decision_function(features[inside]), atol=0.01)


@pytest.mark.parametrize("name", EXPERTS)
def test_held_out_evidence_knows_the_signal_and_nothing_of_its_own_group(random, name):
    """Rows come in threes that share their labels. Two labels follow a column, and the others can only be memorised."""
    features = np.repeat(random.standard_normal((80, 8)), 3, axis=0) + 0.05 * random.standard_normal((240, 8))
    labels = np.repeat(random.random((80, 8)) < 0.4, 3, axis=0).astype(float)
    labels[:, :2], labels[random.random(labels.shape) < 0.2] = features[:, :2] > 0, np.nan
    task = task_of(features, labels, groups=np.arange(240) // 3)
    opinion, given = EXPERTS[name].fit(task), task.given

    def auc(scores, columns):
        known = given.known[:, columns]
        return roc_auc_score(given.labels[:, columns][known], np.broadcast_to(scores, labels.shape)[:, columns][known])

    assert auc(opinion.scores, slice(2)) > 0.9
    assert max(auc(values, slice(2, None)) for values in [opinion.scores, *opinion.evidence.values()]) < 0.62
    new = EXPERTS[name].evidence(opinion.state, gather(task.views, task.present, task.rows))
    assert new.keys() == opinion.evidence.keys()
    assert auc(new.get("logit", new.get("first")), slice(2)) > 0.95


@pytest.mark.parametrize("name", ["boosted", "forest", "linear"])
def test_wide_sparse_rows_are_learned_and_give_what_their_dense_form_gives(random, name):
    (matrix, labels), (new, truth) = words(random, 200), words(random, 60)
    task = task_of([random.standard_normal((200, 2)), matrix], labels)
    state, views = EXPERTS[name].fit(task).state, [random.standard_normal((60, 2), np.float32), new]
    present = np.column_stack([np.ones(60, bool), np.arange(60) >= 5])
    compiled = jax.jit(EXPERTS[name].evidence)
    found, dense = (compiled(state, gather(views, present, np.arange(60), 64, sparse))["logit"] for sparse in (1, 0))
    np.testing.assert_allclose(found, dense, atol=1e-4)
    assert roc_auc_score(truth[5:], found[5:60]) > 0.99


def new_scores(expert, opinion, features):
    batch = gather([features], np.ones((len(features), 1), bool), np.arange(len(features)))
    clues = expert.evidence(opinion.state, batch)
    return clues.get("logit", clues.get("first"))


@pytest.mark.parametrize(("name", "width"), [("kernel", 4), ("boosted", 4), ("linear", 4), ("linear", 170)])
def test_measurements_count_among_many_rare_flags(random, name, width):
    measurements = 50 + np.tile(random.standard_normal((400, 2), np.float32), width // 2)
    flags = random.random((400, 1000)) < np.where(np.arange(1000) == 7, 0.2, 0.03)
    features = np.hstack([flags[:, :500], measurements, flags[:, 500:]], dtype=np.float32)
    labels = np.column_stack([measurements[:, :2] > 50.3, *[flags[:, 7]] * (name != "kernel")])
    opinion = EXPERTS[name].fit(task := task_of(features[:300], labels[:300]))
    assert roc_auc_score(task.given.labels, opinion.scores) > 0.97
    assert roc_auc_score(labels[300:], new_scores(EXPERTS[name], opinion, features[300:])) > 0.97


def test_the_forest_cuts_a_skewed_column_in_its_bulk(random):
    causes = random.standard_normal((700, 12))
    features, labels = np.exp(6 * causes).astype(np.float32), np.abs(causes[:, :2] + 0.5) < 0.5
    opinion = EXPERTS["forest"].fit(task_of(features[:500], labels[:500]))
    assert roc_auc_score(labels[500:], new_scores(EXPERTS["forest"], opinion, features[500:])) > 0.97


def test_the_kernel_stops_after_one_stage_on_many_sound_rows_and_keeps_groups_apart(random, monkeypatch):
    monkeypatch.setattr(kernel, "_MANY_ROWS", 100)
    features = np.repeat(random.standard_normal((80, 8), np.float32), 3, axis=0)
    labels = np.column_stack([features[:, :2] > 0, np.repeat(random.random((80, 6)) < 0.4, 3, axis=0)])
    task = task_of(features, labels, groups=np.arange(240) // 3)
    opinion = EXPERTS["kernel"].fit(task)
    assert not opinion.state["seconds"]
    assert roc_auc_score(task.given.labels[:, :2], opinion.evidence["first"][:, :2]) > 0.9
    assert roc_auc_score(task.given.labels[:, 2:], opinion.evidence["first"][:, 2:]) < 0.62
    assert roc_auc_score(labels, new_scores(EXPERTS["kernel"], opinion, features)) > 0.9
    assert EXPERTS["kernel"].fit(task_of(features, labels, candidates=True)).state["seconds"]


@dataclasses.dataclass(frozen=True)
class Column(Expert):
    """Says that every label follows one column."""

    column: int
    seconds: float = 0.0

    def price(self, task):
        return self.seconds

    def fit(self, task):
        logits = np.tile(4 * task.views[0][task.rows, self.column, None], task.targets.shape[1])
        return Opinion({"slope": np.float32(4)}, expit(logits), from_logits(logits[task.asked], np))

    def evidence(self, state, batch):
        return from_logits(state["slope"] * batch.views[0][:, self.column, None], jax.numpy)


def test_an_expert_is_fitted_if_it_is_cheap_or_does_well_enough_for_its_price(random):
    features = random.standard_normal((600, 4), np.float32)
    task = task_of(features, features @ [1, 1, 0, 2.5] > 0)
    experts = {"cheap": Column(2), "fair": Column(0, 5), "useless": Column(2, 5), "dear": Column(1, 50)}
    experts |= {"dear_but_best": Column(3, 50), "too_dear": Column(3, 500), "impossible": Column(3, np.inf)}
    assert list(selection.worth_fitting(experts, task)) == ["cheap", "fair", "dear_but_best"]


def test_one_line_adds_an_expert(random, monkeypatch):
    monkeypatch.setitem(stack.EXPERTS, "column", Column(1))
    features = random.standard_normal((400, 3))
    labels = random.random(400) < expit(4 * features[:, 1])
    model = mvml_jax.Classifier(settings={"without": "kernel+boosted+forest+linear"}).fit(features, labels)
    assert "column (100%)" in model.notes_[0]
    assert np.corrcoef(logit(model.predict_proba(features)[:, 0]), features[:, 1])[0, 1] > 0.97


def test_a_member_is_any_method_with_its_settings():
    mlp = registry.create("mlp", {"hidden": 8, "epochs": 2})
    assert members_of("mlp:hidden=8:epochs=2+prior") == members_of((mlp, "prior"))
    assert [own.method.hidden for own in members_of("mlp:hidden=8+mlp").values()] == [8, 0]


def test_lightgbm_as_a_method_learns_a_rule_and_is_saved(random, tmp_path):
    features = random.standard_normal((400, 4))
    labels = np.column_stack([(features[:, 0] > 0.5) & (features[:, 1] < 0), np.zeros(400)])
    mvml_jax.Classifier("lightgbm", settings={"trees": 60}).fit(features[:300], labels[:300]).save(tmp_path)
    scores = mvml_jax.Classifier.load(tmp_path).predict_proba(features[300:])
    assert roc_auc_score(labels[300:, 0], scores[:, 0]) > 0.99 and scores[:, 1].max() < 0.01
