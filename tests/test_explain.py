"""Explanations, on generated data whose causes are known."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from test_estimator import Ridge

from mvml_jax import Classifier, Dataset, Fitted, InputError, Method
from mvml_jax.cli.main import main
from mvml_jax.data.hashes import row_hashes
from mvml_jax.data.raw import RawView

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(400, 4)).round(3), columns=["dose", "age", "noise1", "noise2"])
TABLE["site"] = RANDOM.choice(["north", "south", "east"], len(TABLE))
LABELS = pd.DataFrame({"toxic": TABLE["dose"] > 0.5, "young": TABLE["age"] < 0, "cold": TABLE["site"] == "north"})
LABELS = (LABELS ^ (RANDOM.random(LABELS.shape) < 0.05)).astype(int)
VIEWS = {"chemistry": "dose,noise1", "patient": "age,noise2,site"}


def first(table, kind):
    return {
        label: tuple(own.iloc[0][["name", "effect"]]) for label, own in table[table["kind"] == kind].groupby("label")
    }


@pytest.fixture(scope="module")
def model():
    return Classifier(Ridge(), views=VIEWS).fit(TABLE[:300], LABELS[:300])


@pytest.mark.parametrize(("rows", "note"), [(slice(None), "100 rows that the model was not"), (slice(300), "held out")])
def test_the_causes_lead_on_held_out_rows(model, rows, note):
    table = model.explain(TABLE[rows])
    causes = {"toxic": ("dose", "higher raises"), "young": ("age", "higher lowers"), "cold": ("site=north", "raises")}
    assert first(table, "column") == causes and note in table.attrs["note"]
    views = {label: name for label, (name, _) in first(table, "view").items()}
    assert views == {"toxic": "chemistry", "young": "patient", "cold": "patient"}


def test_an_importance_is_the_change_when_a_column_is_blank(model):
    change = model.predict_proba(TABLE[300:]) - model.predict_proba(TABLE[300:].assign(dose=np.nan))
    found = model.explain(TABLE[300:]).query("name == 'dose'")["importance"]
    np.testing.assert_allclose(found, np.sqrt(np.square(change).mean(axis=0)), atol=1e-6)


def test_what_is_only_memorised_does_not_count():
    class Memory(Method):
        def fit_one(self, views, run):
            return Fitted(run, {"seen": views[0][run.split.learnable][run.split.labels[run.split.learnable, 0], 0]})

        def predict(self, state, batch):
            return np.isin(batch.views[0][:, :1], state["seen"]).astype(np.float32)

    noise = RANDOM.normal(size=(100, 1))
    model = Classifier(Memory()).fit(noise, LABELS["young"][:100])
    assert model.predict(noise).any() and model.explain(noise).empty


def test_words_are_found_through_the_encoder_and_after_saving(tmp_path):
    words = np.array([f"w{number}x" for number in range(400)])
    causes = RANDOM.random((400, 2)) < 0.3
    texts = [" ".join([*RANDOM.choice(words, 6), "Thanks," * a, "雨" * b]) for a, b in causes.tolist()]

    def data(rows):
        return Dataset.from_arrays([RawView.of(texts[rows])], causes[rows], label_names=["grateful", "wet"])

    fitted = Classifier(Ridge()).fit(data(slice(250)))
    fitted.save(tmp_path)
    again = Classifier.load(tmp_path, Ridge())
    np.testing.assert_array_equal(again.predict_proba(data(slice(None))), fitted.predict_proba(data(slice(None))))
    found = first(again.explain(data(slice(250, None))), "word")
    assert found["wet"] == ("雨", "raises") and found["grateful"] == ("thanks", "raises")
    assert not any(b"hanks" in path.read_bytes() for path in tmp_path.iterdir())


def test_sparse_features_are_screened_and_hashed_as_dense_ones_are():
    features = (RANDOM.random((600, 300)) < 0.03).astype(np.float32)
    features[:, 77] = RANDOM.random(600) < 0.3
    labels = features[:, [77]] * (RANDOM.random((600, 1)) < 0.9)
    model = Classifier(Ridge()).fit(sp.csr_array(features[:400]), labels[:400])
    assert first(model.explain(sp.csr_array(features[400:])), "column") == {"label1": ("view1[77]", "raises")}
    dense, sparse = (row_hashes(Dataset.from_arrays(x)) for x in (features, sp.csr_array(features)))
    assert (dense == sparse).all() and len(set(dense)) == len(np.unique(features, axis=0))


def test_one_prediction_has_its_reasons_and_its_nearest_training_rows(model, tmp_path):
    source = TABLE[:300]["dose"].idxmax()
    row = TABLE.loc[[source]].assign(noise1=lambda own: own["noise1"] + 0.01)
    table = model.explain(row)
    assert first(table, "column")["toxic"] == ("dose", "raises")
    nearest = table[table["kind"] == "similar"].iloc[0]
    assert nearest["name"] == f"row {source + 1}" and nearest["importance"] == pytest.approx(1, abs=0.01)
    assert nearest["label"] == "; ".join(LABELS.columns[LABELS.loc[source] == 1])
    model.save(tmp_path)
    again = Classifier.load(tmp_path, Ridge())
    pd.testing.assert_frame_equal(again.explain(row, training=TABLE[::-1]), table)
    with pytest.raises(InputError, match="lacks 1 of the model's 300"):
        again.explain(row, training=TABLE[1:])


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = TABLE.join(LABELS).rename(index="p{}".format).rename_axis("key")
    table[:300].to_csv("train.csv")
    table[300:].drop(columns=LABELS.columns).to_csv("new.csv")
    assert main(["fit", "--data=train.csv", "--id=key", "--labels=toxic:cold", "--method=linear", "--out=m"]) == 0
    assert main(["explain", "--model=m", "--data=train.csv", "--out=why.parquet"]) == 0
    assert first(pd.read_parquet("why.parquet"), "column")["young"] == ("age", "higher lowers")
    assert "held out from a second fit" in capsys.readouterr().err
    command = ["explain", "--model=m", "--data=new.csv", "--rows=p301,p350", "--training=train.csv"]
    assert main([*command, "--out=why.csv"]) == 0
    similar = pd.read_csv("why.csv").query("kind == 'similar'")
    assert similar["id"].tolist() == ["p301"] * 3 + ["p350"] * 3
    assert (table.loc[similar["name"], "site"].to_numpy() == table.loc[similar["id"], "site"].to_numpy()).all()
    assert main([*command, "--out=train.csv"]) == 2
