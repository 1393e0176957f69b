"""`Classifier` with scikit-learn's tools, each kind of input, and saving."""

import pickle

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import label_ranking_average_precision_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mvml_jax import Classifier, Dataset, Fitted, InputError, Method
from mvml_jax.data.views import dense
from mvml_jax.estimator.audit import suspects

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 6)).astype(np.float32)
TRUTH = (X[:, :3] + X[:, 3:] > 0.3).astype(int)
Y = np.where(RANDOM.random(TRUTH.shape) < 0.25, np.nan, TRUTH)
X[:15, 3:] = np.nan
VIEWS = [X[:, :3], X[:, 3:]]
FRAME = pd.DataFrame(X, columns=["a1", "a2", "a3", "b1", "b2", "b3"])


class Ridge(Method):
    """Least squares: quick, and sensitive to every feature and to which views are present."""

    penalty: float = 1.0

    def fit_one(self, views, run):
        rows = run.split.train
        inputs = self._inputs([dense(view, rows) for view in views], run.split.present[rows])
        targets = np.where(run.split.known, 2.0 * run.split.labels - 1, 0)[rows]
        weights = np.linalg.solve(inputs.T @ inputs + self.penalty * np.eye(inputs.shape[1]), inputs.T @ targets)
        return Fitted(run, {"weights": weights.astype(np.float32), "none": np.zeros(0), "nothing": {}}, 0.4)

    def predict(self, state, batch):
        return 1 / (1 + np.exp(-4 * self._inputs(batch.views, batch.present) @ np.asarray(state["weights"])))

    def _inputs(self, views, present):
        return np.nan_to_num(np.hstack([*views, present]))


@pytest.fixture(scope="module")
def network():
    return Classifier("mlp", settings={"hidden": 16, "epochs": 40, "learning_rate": 0.03}).fit(VIEWS, Y)


def test_a_network_learns_and_follows_its_seed(network):
    scores = network.predict_proba(VIEWS)
    assert roc_auc_score(TRUTH, scores) > 0.9 and is_classifier(network)
    assert_array_equal(network.predict(VIEWS), scores > network.thresholds_)
    assert_array_equal(clone(network).fit(VIEWS, Y).predict_proba(VIEWS), scores)
    assert not np.allclose(clone(network).set_params(random_state=1).fit(VIEWS, Y).predict_proba(VIEWS), scores)
    assert_array_equal(pickle.loads(pickle.dumps(network)).predict_proba(VIEWS), scores)
    mixed = TRUTH.any(axis=1) & ~TRUTH.all(axis=1)
    expected = label_ranking_average_precision_score(TRUTH[mixed], scores[mixed])
    assert network.score(X[mixed], TRUTH[mixed]) == pytest.approx(expected, abs=1e-5)


def test_new_row_counts_do_not_compile(network, caplog):
    scores = network.predict_proba(X)
    for rows in (1, 2):
        network.predict_proba(X[:rows])
    with jax.log_compiles():
        for rows in (1, 3, 17, 40, 99):
            assert_allclose(network.predict_proba(X[:rows]), scores[:rows], atol=1e-5)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("features", "views"),
    [
        ([jnp.asarray(view) for view in VIEWS], None),
        ([sp.csc_matrix(VIEWS[0]), VIEWS[1].tolist()], None),
        ({"a": FRAME.iloc[:, :3], "b": VIEWS[1]}, None),
        (X, [3, 3]),
        (sp.coo_array(X), [slice(0, 3), range(3, 6)]),
        (X[:, ::-1], {"a": [5, 4, 3], "b": [2, 1, 0]}),
        (FRAME.assign(unused="text"), {"a": "a*", "b": ["b1", "b2", "b3"]}),
        (FRAME.astype("Float64"), [[0, 1, 2], [3, 4, 5]]),
    ],
)
def test_every_kind_of_input_gives_the_same_model(features, views, tmp_path):
    expected = Classifier(Ridge()).fit(VIEWS, Y).predict_proba(VIEWS)
    model = Classifier(Ridge(), views=views).fit(features, pd.DataFrame(Y, columns=list("pqr")).astype("boolean"))
    assert_allclose(model.predict_proba(features), expected, atol=1e-5)
    model.save(tmp_path / "model")
    again = Classifier.load(tmp_path / "model", method=Ridge())
    assert_array_equal(again.predict_proba(features), model.predict_proba(features))
    assert again.label_names_ == ("p", "q", "r") and again.thresholds_ == pytest.approx(0.4)


def test_frames_are_matched_by_name_and_views_may_be_absent():
    frame = FRAME.assign(site=RANDOM.choice(["north", "south"], len(X)))
    model = Classifier(Ridge(), views={"a": "a*,site", "b": "b*"}).fit(frame, Y)
    assert_array_equal(model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame))
    assert_allclose(model.predict_proba({"a": frame[:15]}), model.predict_proba(frame[:15]))
    assert_allclose(model.predict_proba([frame[:15], None]), model.predict_proba(frame[:15]))
    with pytest.raises(InputError, match="fitted on: b2"):
        model.predict_proba(frame.drop(columns="b2"))


def test_one_view_in_another_order_is_reordered_once():
    expected = Classifier(Ridge(), duplicates="independent").fit(X, Y).predict_proba(X)
    for features in (X, FRAME):
        model = Classifier(Ridge(), views=[[1, 2, 3, 4, 5, 0]], duplicates="independent").fit(features, Y)
        assert_allclose(model.predict_proba(features), expected, atol=1e-5)


def test_a_wrapped_estimator_predicts_and_pickles_but_is_not_saved(tmp_path):
    model = Classifier(LogisticRegression()).fit(VIEWS, Y)
    assert roc_auc_score(TRUTH, pickle.loads(pickle.dumps(model)).predict_proba(VIEWS)) > 0.9
    with pytest.raises(InputError, match="Pickle the Classifier"):
        model.save(tmp_path / "model")


def test_scikit_learn_tools_accept_unknown_labels():
    model = Classifier(Ridge(), views=[3, 3])
    assert cross_val_score(make_pipeline(StandardScaler(), model), X, Y, cv=3, error_score="raise").min() > 0.85
    assert cross_val_score(model, X, TRUTH[:, :2], cv=3, scoring="roc_auc", error_score="raise").min() > 0.8
    search = GridSearchCV(model, {"settings__penalty": [1e-2, 1e2]}, cv=3, error_score="raise").fit(X, Y)
    direct = Classifier(Ridge(penalty=search.best_params_["settings__penalty"])).fit(VIEWS, Y)
    assert_allclose(search.predict_proba(X), direct.predict_proba(X), atol=1e-6)
    assert model.settings is None


@pytest.mark.parametrize(
    ("options", "features", "labels", "message"),
    [
        ({"views": [3, 4]}, X, Y, "add up to 7"),
        ({"views": [[0], [9]]}, X, Y, "X has 6 columns"),
        ({"settings": {"penalti": 1}}, X, Y, "Did you mean 'penalty'"),
        ({}, X, 2 * TRUTH - 1, "is -1 in row"),
        ({}, X, Y[1:], "features have 120 rows"),
        ({}, X[0], Y, "rows x features"),
        ({}, FRAME.assign(user_id=range(len(X))), Y, "'user_id' of X looks like an id.*Drop"),
        ({}, FRAME, pd.DataFrame(Y)[::-1], "different orders"),
    ],
)
def test_mistakes_are_named(options, features, labels, message):
    with pytest.raises(InputError, match=message):
        Classifier(Ridge(), **options).fit(features, labels)


def test_use_before_fit_and_wrong_widths(network):
    with pytest.raises(NotFittedError):
        Classifier().predict(X)
    with pytest.raises(InputError, match=r"\[3, 3\] features, or one matrix of 6"):
        network.predict(X[:, :5])


def test_flipped_labels_lead_the_audit():
    clear = np.flatnonzero(abs(X[:, 0] + X[:, 3]) > 2)
    false, missed = clear[TRUTH[clear, 0] == 0][:3], clear[TRUTH[clear, 0] == 1][:3]
    labels = Y.copy()
    labels[false, 0], labels[missed, 0] = 1, 0
    model = Classifier(Ridge()).fit(VIEWS, labels)
    table = model.audit()
    for kind, rows in [("false_positive", false), ("false_negative", missed)]:
        head = table[table["suspect"] == kind].head(5)
        assert set(rows + 1) <= set(head["row"][head["label"] == "label1"])
    assert (table["given"] == "1").sum() == (labels == 1).sum() and set(table["row"]) == set(range(1, 121))
    columns = [model.label_names_.index(name) for name in table["label"]]
    assert_array_equal(table["confidence"], model.label_confidence_[table["row"] - 1, columns])


def test_the_audit_names_labels_for_and_against():
    labels = np.repeat([[1, 1, 0], [0, 0, 1]], 40, axis=0)
    labels[0] = [1, 1, 1]
    data = Dataset.from_arrays(np.ones((80, 1)), labels, label_names=["sea", "boat", "snow"])
    table = pd.DataFrame(suspects(data, np.full(labels.shape, 0.5))).query("row == 1").set_index("label")
    assert table.loc["boat", ["for", "against"]].tolist() == ["sea", "snow"]
    assert table.loc["snow", ["for", "against"]].tolist() == ["", "sea; boat"]


@pytest.mark.parametrize("labels", [TRUTH, Y, np.where(Y == 1, 1, np.nan), pd.DataFrame(Y[:, :2])], ids=range(4))
def test_cross_val_predict_equals_a_loop_over_the_folds(labels):
    model, values = Classifier(Ridge()), np.asarray(labels)
    folds = [clone(model).fit(X[train], values[train]).predict_proba(X[test]) for train, test in KFold(3).split(X)]
    assert_allclose(cross_val_predict(model, X, labels, cv=3, method="predict_proba"), np.concatenate(folds))
    with pytest.raises(InputError, match="is 2 in row"):
        cross_val_predict(model, X, np.where(np.isnan(Y), 2, Y), cv=3, method="predict_proba")


def test_cross_val_predict_in_workers_is_right_or_refused():
    def predicted(labels, jobs):
        with joblib.parallel_config("threading"):
            return cross_val_predict(Classifier(Ridge()), X, labels, cv=3, method="predict_proba", n_jobs=jobs)

    for labels in (TRUTH, Y):
        assert_allclose(predicted(labels, 2), predicted(labels, None))
    with pytest.raises(InputError, match="Leave out n_jobs"):
        predicted(np.where(Y == 1, 1, np.nan), 2)


def test_a_loaded_model_is_cloned_with_all_its_parameters(tmp_path):
    frame = FRAME.assign(note=np.where(TRUTH[:, 0], "so very good", "not at all good"), site=["north", "south"] * 60)
    stated = {"views": {"a": "a*,site", "b": "b*"}, "text": ["note"], "objective": "macro_f1", "allow_copies": True}
    model = Classifier(Ridge(), random_state=3, **stated).fit(frame, Y)
    model.save(tmp_path)
    again = clone(Classifier.load(tmp_path, Ridge())).fit(frame, Y)
    assert_array_equal(again.predict_proba(frame), model.predict_proba(frame))
    assert_array_equal(again.thresholds_, model.thresholds_)


def test_rows_count_by_their_weights():
    weights = np.where(TRUTH[:, 0], 9, 1)
    rate = Classifier("prior").fit(X, TRUTH, sample_weight=weights).predict_proba(X[:1])[0, 0]
    assert rate == pytest.approx(np.average(TRUTH[:, 0], weights=weights), abs=0.03)


def test_the_names_of_features_follow_the_last_fit():
    model = Classifier(Ridge(), views={"b": "b*", "a": ["a1"]}).fit(FRAME, y=Y)
    assert model.feature_names_in_.tolist() == list(FRAME.columns) and model.n_features_in_ == 6
    assert not hasattr(model.set_params(views=None).fit(X, Y), "feature_names_in_")


def test_library_calls_leave_jax_alone(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    before = dict(jax.config.values)
    assert Classifier("prior").fit(X, TRUTH).predict_proba(X).shape == TRUTH.shape
    assert jax.config.values == before
