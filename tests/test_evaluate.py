"""Studies from Python and from the command line."""

import contextlib
import dataclasses
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score, f1_score, label_ranking_average_precision_score, roc_auc_score

import mvml_jax
from mvml_jax import Dataset, Fitted, InputError, Method
from mvml_jax.cli import protocol_flags
from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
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
        ("--metric=auc", "Choose from"),
        ("--duplicates=apart", "grouped"),
        ("--objective=recall", "objective"),
        ("--out=gs://bucket/study", "Mount the bucket"),
        ("--seeds=0", "seeds"),
        ("--process=1", "--distributed"),
        ("--flagfile=absent.txt", "absent.txt"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(flag, message, tmp_path, capsys):
    assert main(["evaluate", *TINY, f"--out={tmp_path / 'out'}", flag]) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last and not (tmp_path / "out").exists()


class Unreliable(Ridge):
    trouble = None

    def fit(self, views, runs):
        yield from super().fit(views, runs[:1] if self.trouble else runs)
        if isinstance(self.trouble, Exception):
            raise self.trouble


@pytest.mark.parametrize(
    ("trouble", "raised", "words"),
    [
        ("omits", InputError, "left out 2 of its 3 runs"),
        (ZeroDivisionError("by zero"), ZeroDivisionError, "It raised ZeroDivisionError: by zero"),
        (MemoryError("9 GB"), None, "too little memory: 9 GB"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GB"), None, "too little memory"),
    ],
)
def test_a_fit_that_breaks_off_loses_no_other_run_and_is_tried_again(trouble, raised, words, tmp_path, monkeypatch):
    FITS.clear()
    monkeypatch.setattr(Unreliable, "trouble", trouble)
    with pytest.raises(raised) if raised else contextlib.nullcontext():
        mvml_jax.evaluate(DATA, [Unreliable(), Ridge(2.0)], folds=3, out=tmp_path)
    broken, whole = json.loads((tmp_path / "results.json").read_text())["results"]
    assert (broken["finished"], whole["finished"]) == (1, 3) and words in broken["runs"][-1]["failure"]
    monkeypatch.setattr(Unreliable, "trouble", None)
    results = mvml_jax.evaluate(DATA, [Unreliable(), Ridge(2.0)], folds=3, out=tmp_path)
    assert [result.finished for result in results.results] == [3, 3] and len(FITS) == len(set(FITS)) == 6


def test_given_labels_are_not_called_the_truth_and_one_run_has_no_spread():
    table = str(mvml_jax.evaluate(Dataset.from_arrays(DATA.views, DATA.truth), Ridge(), split="holdout", folds=1))
    assert "against the given labels" in table and "truth" not in table and "±" not in table
    assert "row-wise AP" in table and "label-wise mAP" in table and "macro AUC" in table


@pytest.mark.parametrize("partial", ["labels", "truth"])
def test_metrics_equal_scikit_learns_on_the_known_entries(partial, tmp_path):
    generator = np.random.default_rng(0)
    truth = generator.random((200, 3)) < 0.5
    known = generator.random(truth.shape) < 0.6
    holed = np.where(known, truth, np.nan)
    given = {"labels": holed} if partial == "labels" else {"labels": ~truth, "truth": holed}
    data = Dataset.from_arrays(DATA.views, present=DATA.present, **given)
    (result,) = mvml_jax.evaluate(data, Ridge(), split="holdout", folds=1, train_fraction=0.3, out=tmp_path).results
    test = records.load_test_rows(tmp_path / result.runs[0]["file"])
    truth, known = truth[test.rows], known[test.rows]
    assert (known.any(axis=1) & ~(known & ~truth).any(axis=1)).sum() > 10
    columns = [(truth[mask, at], test.scores[mask, at]) for at, mask in enumerate(known.T)]
    rows = [(t[k], s[k]) for t, s, k in zip(truth, test.scores, known, strict=True) if 0 < t[k].sum() < k.sum()]
    expected = {
        "macro_auc": np.mean([roc_auc_score(*pair) for pair in columns]),
        "mean_average_precision": np.mean([average_precision_score(*pair) for pair in columns]),
        "macro_f1": np.mean([f1_score(true, scores > 0.5) for true, scores in columns]),
        "micro_f1": f1_score(truth[known], test.scores[known] > 0.5),
        "average_precision": np.mean([average_precision_score(*pair) for pair in rows]),
    }
    assert {name: result.metrics[name].mean for name in expected} == pytest.approx(expected, abs=1e-5)


class Planted(Method):
    """One setting ranks each row's labels well, and the other each label's rows."""

    by_label: float = 0.0

    def scores(self, state, views, present, rows):
        offsets = np.arange(16) if self.by_label else np.arange(len(rows))[:, None]
        return (DATA.truth[rows] + 2 * offsets) / 1000

    def fit(self, views, runs):
        for run in runs:
            own = self.replace(**run.setting).scores(None, views, None, run.split.validation)
            yield Fitted(run, None, validation_scores=own)


@pytest.mark.parametrize(("metric", "chosen"), [(None, 0), ("ranking_loss", 0), ("macro_auc,one_error", 1)])
def test_the_first_metric_selects_the_setting(metric, chosen):
    results = mvml_jax.evaluate(DATA, Planted(), folds=2, sweep={"by_label": [1, 0]}, metric=metric)
    assert results.chosen[0].setting == {"by_label": chosen}
    if chosen:
        assert str(results).split("\n")[0].split() == ["method", "finished", "macro", "AUC", "one-error"]


@pytest.mark.parametrize(("metric", "sign"), [("macro_auc", 1), ("calibration_error", -1)])
def test_the_first_metric_selects_the_epoch(metric, sign, tmp_path):
    settings = {"hidden": 16, "epochs": 12, "learning_rate": 0.2, "dropout": 0, "averaging": 0}
    mvml_jax.evaluate(DATA, "mlp", split="holdout", folds=1, settings=settings, metric=metric, out=tmp_path)
    (record,) = records.load_all(tmp_path)
    best = max(record.curve, key=lambda e: sign * e[f"validation_{metric}"] - 0.01 * e["validation_loss"])
    assert best is not record.curve[-1] and record.validation == pytest.approx(best[f"validation_{metric}"], abs=1e-4)


def test_an_objective_sets_the_thresholds_and_its_runs_stand_apart(tmp_path):
    data = Dataset.from_arrays(DATA.views, DATA.truth, present=DATA.present)
    mvml_jax.evaluate(data, "linear", folds=2, out=tmp_path)
    results = mvml_jax.evaluate(data, "linear", folds=2, out=tmp_path, objective="recall=0.9").results
    assert [result.method for result in results] == ["linear (objective=recall=0.9)", "linear"]
    tests = [records.load_test_rows(tmp_path / result.runs[0]["file"]) for result in results]
    asked, usual = ((test.scores > test.thresholds)[test.labels].mean() for test in tests)
    assert usual < 0.8 < asked < 0.99


def test_a_feature_that_copies_a_label_stops_the_study():
    with pytest.raises(InputError, match="copy of a label"):
        mvml_jax.evaluate(Dataset.from_arrays([*DATA.views, DATA.truth[:, :2]], DATA.truth), "prior")


def test_every_option_of_a_protocol_has_a_flag():
    fields = {field.name for field in dataclasses.fields(Protocol)}
    assert set(protocol_flags._FLAGS) == fields


def test_help_loads_neither_jax_nor_numpy():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mvml_jax", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in trace.stderr.splitlines()}
    assert "evaluate" in trace.stdout and "absl" in loaded and not {"jax", "numpy"} & loaded
