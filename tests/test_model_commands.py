"""`mvml fit`, `mvml predict` and `mvml audit` on tables."""

import contextlib
import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mvml_jax
from mvml_jax.cli.main import BAD_INPUT, UNFINISHED, main
from mvml_jax.jobs.job import Job

NAMES = ["cat", "=SUM(A1)", "big, red"]
DATA = ["--data=main.csv", "--view=lab=lab.csv"]
TRAINING = [*DATA, "--id=key", "--labels=cat,=SUM(A1),big*", "--method=mlp", "--epochs=6", "--set=hidden=8"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(80, 4)).round(3), columns=["x1", "x2", "l1", "l2"])
    table[NAMES] = (table[["x1", "x2", "l1"]] > 0).astype(float).mask(random.random((80, 3)) < 0.2)
    table = table.assign(site=random.choice(["north", "south"], 80), key=[f"{row:03}" for row in range(79)] + ["@me"])
    with contextlib.chdir(tmp_path_factory.mktemp("project")):
        table.drop(columns=["l1", "l2"]).to_csv("main.csv", index=False)
        table[["key", "l1", "l2"]].sample(60, random_state=0).to_csv("lab.csv", index=False)
        assert main(["fit", *TRAINING, "--out=model"]) == 0
        return Path.cwd()


@pytest.fixture(autouse=True)
def in_a_copy(project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))


def predict(*flags, model="model"):
    assert main(["predict", f"--model={model}", "--out=out/scores.csv", *flags]) == 0
    return pd.read_csv("out/scores.csv", dtype={"key": str}).set_index("key")


def test_scores_are_the_classifiers_and_names_stay_text():
    scores = predict(*DATA)
    data = mvml_jax.load("main.csv", views={"lab": "lab.csv"}, id="key", labels=NAMES)
    direct = mvml_jax.Classifier("mlp", settings={"epochs": 6, "hidden": 8}).fit(data)
    assert_allclose(scores, direct.predict_proba(data), atol=1e-6)
    assert list(scores.columns) == ["cat", "'=SUM(A1)", "big, red"]
    assert (scores.index[0], scores.index[-1]) == ("000", "'@me")
    assert sorted(os.listdir()) == ["lab.csv", "main.csv", "model", "out"]


def test_reordered_columns_absent_labels_and_absent_views():
    scores, table = predict(*DATA), pd.read_csv("main.csv", dtype=str)
    table[["site", "x2", "key", "x1"]][::-1].to_csv("new.csv", index=False, sep=";")
    assert_allclose(predict("--data=new.csv", "--view=lab=lab.csv")[::-1], scores, atol=1e-6)
    without = ~table["key"].isin(pd.read_csv("lab.csv", dtype=str)["key"]).to_numpy()
    assert_allclose(predict("--data=main.csv")[without], scores[without], atol=1e-6)


def test_top_k_and_thresholds():
    scores, best = predict(*DATA), predict(*DATA, "--top_k=2")
    assert best["label_1"].tolist() == scores.idxmax(axis=1).tolist()
    assert_allclose(best["score_2"], scores.median(axis=1))
    assert_array_equal(predict(*DATA, "--threshold=0.45"), scores > 0.45)
    assert_array_equal(predict(*DATA, "--threshold"), scores > mvml_jax.Classifier.load("model").thresholds_)
    assert main(["predict", "--model=model", *DATA, "--top_k=2", "--out=best.npy"]) == BAD_INPUT
    assert not Path("best.npy").exists()


def test_rows_unlike_any_in_training_are_marked():
    table, lab = (pd.read_csv(name, dtype={"key": str}).set_index("key") for name in ("main.csv", "lab.csv"))
    far, wild = lab.index[:3], lab.index[3]
    table.loc[far, ["x1", "x2"]] += 50
    lab.loc[far] += 50
    table.loc[wild, "x1"] = 1e6
    table.to_csv("main.csv")
    lab.to_csv("lab.csv")
    assert set(predict(*DATA, "--unfamiliar").query("unfamiliar == 1").index) == set(far)


def test_the_suffix_names_the_format():
    assert main(["predict", "--model=model", *DATA, "--out=scores.parquet"]) == 0
    scores = pd.read_parquet("scores.parquet").set_index("key")
    assert list(scores.columns) == NAMES and scores.index[-1] == "@me"
    assert_allclose(scores, predict(*DATA), atol=1e-6)


def test_a_reader_that_leaves_early_is_no_error():
    command = [sys.executable, "-m", "mvml_jax", "predict", "--model=model", *DATA]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        messages = process.stderr.read().splitlines()
    assert process.returncode == 0 and all(line.startswith("note: ") for line in messages)


def test_an_objective_in_a_folder_with_brackets():
    folder = "Project [2024]/model"
    assert main(["fit", *TRAINING[:4], "--method=linear", "--objective=recall=0.9", f"--out={folder}"]) == 0
    model, labels = mvml_jax.Classifier.load(folder), pd.read_csv("main.csv")[NAMES].to_numpy()
    found = ((model.held_out_proba_ > model.thresholds_) & (labels == 1)).sum(axis=0)
    assert_allclose(found / (labels == 1).sum(axis=0), 0.9, atol=0.07)
    assert model.objective == "recall=0.9" and len(set(model.thresholds_)) == 3


def test_audit_lists_every_positive_by_id(capsys):
    assert main(["audit", *TRAINING, "--out=suspects.csv"]) == 0
    with open("suspects.csv", newline="") as file:
        entries = [entry for entry in csv.DictReader(file) if entry["given"] == "1"]
    table = pd.read_csv("main.csv", dtype={"key": str}).set_index("key")[NAMES].stack()
    assert {(e["id"].lstrip("'"), e["label"].lstrip("'")) for e in entries} == set(table[table == 1].index)
    confidence = [float(entry["confidence"]) for entry in entries]
    assert confidence == sorted(confidence) and "false_positive" in capsys.readouterr().out


def test_a_stopped_fit_continues_to_the_same_model(monkeypatch, capsys):
    command, log = ["fit", *TRAINING, "--out=second"], Job.log

    def log_and_stop(job, *arguments):
        log(job, *arguments)
        job.signals.stopping = True

    with monkeypatch.context() as patch:
        patch.setattr(Job, "log", log_and_stop)
        assert main(command) == UNFINISHED
    assert not Path("second").exists() and any(Path("second.unfinished/checkpoints").iterdir())
    assert main([*command, "--seed=1"]) == BAD_INPUT and "seed was 0" in capsys.readouterr().err
    assert main(command) == 0 and not Path("second.unfinished").exists()
    assert_array_equal(predict(*DATA, model="second"), predict(*DATA))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["predict", "--model=model", "--data=lab.csv"], "fitted on: x1, x2, site"),
        (["predict", "--model=model", *DATA, "--out=main.csv"], "one of the input files"),
        (["predict", "--model=model", "--data=~/main.csv", "--out=main.csv"], "one of the input files"),
        (["predict", "--model=model", *DATA, "--out=model/model.json"], "lies inside"),
        (["predict", "--model=model", *DATA, "--out=scores.xls"], "not written"),
        (["fit", *TRAINING, "--out=gs://bucket/model"], "gcsfuse"),
        (["predict", "--model=model", "--view=labs=lab.csv"], "Did you mean 'lab'"),
        (["predict", "--model=model", *DATA, "--threshold=2"], "probability"),
        (["predict", "--model=.", *DATA], "not a saved model"),
        (["fit", *TRAINING, "--out=."], "not a model to replace"),
        (["fit", *DATA, "--id=key", "--method=mlp", "--out=new"], "--labels"),
        (["audit", "--data=absent.csv"], "does not exist"),
        (["describe"], "--data=FILE"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(command, message, capsys, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert main(command) == BAD_INPUT
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
