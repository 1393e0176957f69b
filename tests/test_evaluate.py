"""Studies from Python and from the command line."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import label_ranking_average_precision_score

import mvml_jax
from mvml_jax import Fitted, InputError, Method
from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.jobs import runtime
from mvml_jax.jobs.job import Job
from mvml_jax.study import records

DATA = demo(200)
TINY = ["--data=demo", "--method=mlp", "--folds=2", "--epochs=3", "--set=hidden=16"]
FITS = []


class Ridge(Method):
    penalty: float = 1.0

    def fit_one(self, views, run):
        FITS.append((self.penalty, run.split.index, run.seed))
        rows = run.split.train[run.split.present[run.split.train, 1]]
        x = views[1][rows]
        weights = np.linalg.solve(x.T @ x + self.penalty * np.eye(32), x.T @ run.split.labels[rows])
        return Fitted(run, weights * (np.nan if self.penalty == 13 else 1))

    def predict(self, state, batch):
        return batch.views[1] @ state


def test_the_command_writes_results_that_its_scores_bear_out(tmp_path, capsys):
    assert main(["evaluate", *TINY, "--out", str(tmp_path)]) == 0
    out, err = capsys.readouterr()
    assert "2/2" in out and "against the truth" in out and "generated" in out and "2-fold cross-validation" in err
    stored = json.loads((tmp_path / "results.json").read_text())
    assert {"config", "versions", "device", "timings"} < stored.keys() and stored["data"]["hash"]
    (result,) = stored["results"]
    truth, expected = demo().truth, []
    for run in result["runs"]:
        with np.load(tmp_path / run["file"]) as file:
            labelled = truth[file["rows"]].any(axis=1)
            expected.append(
                label_ranking_average_precision_score(truth[file["rows"]][labelled], file["scores"][labelled])
            )
    figure = result["metrics"]["average_precision"]
    assert_allclose([*figure["runs"], figure["mean"]], [*expected, np.mean(expected)], rtol=1e-5)
    assert_allclose(figure["std"], np.std(expected, ddof=1), atol=1e-6)
    assert len((tmp_path / "log.jsonl").read_text().splitlines()) == 6

    assert main(["evaluate", f"--flagfile={tmp_path / 'flags.txt'}", f"--out={tmp_path / 'again'}"]) == 0
    assert json.loads((tmp_path / "again/results.json").read_text())["results"] == stored["results"]


def test_finished_runs_are_never_repeated_and_never_lost(tmp_path):
    FITS.clear()
    mvml_jax.evaluate(DATA, Ridge(), folds=2, out=tmp_path)
    mvml_jax.evaluate(DATA, Ridge(), folds=2, out=tmp_path, seeds=2, sweep={"penalty": [1, 5]})
    results = mvml_jax.evaluate(DATA, Ridge(penalty=9.0), folds=2, out=tmp_path)
    assert len(FITS) == len(set(FITS)) == 10
    assert [result.finished for result in results.results] == [2, 4, 4]
    assert results.results[0].setting == {"penalty": 9.0}


def test_shards_share_the_runs_out(tmp_path):
    FITS.clear()
    for shard in (1, 2, 3):
        mvml_jax.evaluate(DATA, Ridge(), seeds=2, shard=f"{shard}/3", out=tmp_path / str(shard))
    assert sorted(FITS) == [(1.0, split, seed) for split in range(5) for seed in range(2)]


def test_settings_are_chosen_on_validation_rows(tmp_path):
    sweep = {"penalty": [1e-3, 30, 1e4]}
    results = mvml_jax.evaluate(DATA, Ridge(), sweep=sweep, out=tmp_path)
    validation = np.array([result.validation.runs for result in results.results])
    test = np.array([result.metrics["average_precision"].runs for result in results.results])
    (choice,) = results.chosen
    assert choice.setting == {"penalty": sweep["penalty"][validation.mean(axis=1).argmax()]}
    assert_allclose(choice.metrics["average_precision"].runs, test[validation.argmax(axis=0), range(5)])
    misled = mvml_jax.evaluate(dataclasses.replace(DATA, truth=~DATA.truth), Ridge(), sweep=sweep)
    assert misled.chosen[0].setting == choice.setting and "validation" in str(results)


def test_scores_that_are_not_finite_fail_their_run_only():
    results = mvml_jax.evaluate(DATA, Ridge(), folds=2, sweep={"penalty": [13, 1]})
    assert [result.finished for result in results.results] == [0, 2]
    assert "0/2" in str(results) and results.chosen[0].setting == {"penalty": 1}


def test_without_a_truth_the_table_says_what_was_scored_and_skipped(tmp_path):
    known = DATA.known.copy()
    known[:7] = DATA.labels[:7]
    results = mvml_jax.evaluate(dataclasses.replace(DATA, truth=None, known=known), Ridge(), out=tmp_path)
    skipped = sum(record.counts["test_without_known_negative"] for record in records.load_all(tmp_path))
    assert skipped == sum(labels[mask].all() for labels, mask in zip(DATA.labels, known, strict=True)) >= 7
    assert "against the candidates" in str(results) and "no known negative" in str(results)


def test_a_folder_is_never_taken_over(tmp_path):
    mvml_jax.evaluate(DATA, Ridge(), folds=2, out=tmp_path / "study")
    before = (tmp_path / "study/results.json").read_bytes()
    with pytest.raises(InputError, match=r"noise was 0\.0 and is now 50"):
        mvml_jax.evaluate(DATA, Ridge(), folds=2, noise=50, out=tmp_path / "study")
    with pytest.raises(InputError, match="data was"):
        mvml_jax.evaluate(demo(200, seed=1), Ridge(), folds=2, out=tmp_path / "study")
    with pytest.raises(InputError, match="other files"):
        mvml_jax.evaluate(DATA, Ridge(), out=tmp_path)
    with Job(tmp_path / "busy"), pytest.raises(InputError, match="Another job"):
        mvml_jax.evaluate(DATA, Ridge(), out=tmp_path / "busy")
    assert (tmp_path / "study/results.json").read_bytes() == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data=absent.mat", "absent.mat"),
        ("--method=dlc", "Did you mean 'dcl'"),
        ("--set=hiden=3", "Did you mean 'hidden'"),
        ("--set=hidden=wide", "whole number"),
        ("--set=dropout=1", "dropout"),
        ("--sweep=learning_rate=0.1,-1", "learning_rate"),
        ("--missing_views=0.9", "at most"),
        ("--fold_file=absent.mat", "absent.mat"),
        ("--shard=3/2", "I/N"),
        ("--seeds=0", "seeds"),
        ("--process=1", "--distributed"),
        ("--flagfile=absent.txt", "absent.txt"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flag, message, tmp_path, capsys):
    assert main(["evaluate", *TINY, f"--out={tmp_path / 'out'}", flag]) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last and not (tmp_path / "out").exists()


def test_a_granted_gpu_that_jax_cannot_see_stops_the_job(monkeypatch):
    monkeypatch.setattr(runtime.jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(runtime.jax, "config", type("Config", (), {"values": {"jax_platforms": None}}))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(InputError, match=r"jax\[cuda"):
        runtime.refuse_unseen_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    runtime.refuse_unseen_gpu()


def test_help_loads_neither_jax_nor_numpy():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mvml_jax", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in trace.stderr.splitlines()}
    assert "evaluate" in trace.stdout and "absl" in loaded and not {"jax", "numpy"} & loaded
