"""Splits go out to another program, and its scores come back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import label_ranking_average_precision_score

import mvml_jax
from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.study import records, scoring, split_file

DATA = demo()
PROTOCOL = ["--data=demo", "--folds=4", "--noise=50"]
GUESSES = (DATA.truth + 2 * np.random.default_rng(0).random((4, *DATA.truth.shape))) / 3


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    path = tmp_path_factory.mktemp("splits") / "splits.mat"
    assert main(["split", *PROTOCOL, f"--out={path}"]) == 0
    return path


def rows_to_score(splits):
    return [rows.ravel() - 1 for rows in scipy.io.loadmat(splits)["folds_test"][0]]


def score(splits, out, *paths, flags=()):
    return main(["score", f"--splits={splits}", f"--out={out}", *flags, "--scores", *map(str, paths)])


def precisions(out, at=-1):
    return json.loads((out / "results.json").read_text())["results"][at]["metrics"]["average_precision"]["runs"]


def expected_precisions(splits):
    labelled = [rows[DATA.truth[rows].any(axis=1)] for rows in rows_to_score(splits)]
    pairs = zip(labelled, GUESSES, strict=True)
    return [label_ranking_average_precision_score(DATA.truth[rows], guess[rows]) for rows, guess in pairs]


def test_the_file_holds_the_splits_in_the_fields_layout(splits):
    file = scipy.io.loadmat(splits)
    for at, split in enumerate(Protocol(folds=4, noise=50).splits(DATA)):
        order = np.concatenate([split.train, split.validation, split.test])
        assert_array_equal(file["folds_sample_index"][0, at], order[None] + 1)
        assert_array_equal(file["folds_validation"][0, at][0], split.validation + 1)
        assert_array_equal(file["folds_data"][0, at], split.present)
        assert_array_equal(file["folds_candidates"][0, at], split.labels)
        assert_array_equal(file["folds_label"][0, at][split.train], split.known[split.train])
        assert not file["folds_label"][0, at][order[len(split.train) :]].any()
        assert not file["folds_candidates"][0, at][split.test].any()


def test_exported_holdouts_are_a_fold_file(tmp_path):
    protocol = Protocol(folds=2, missing_views=0.2, missing_labels=0.5)
    split_file.write(tmp_path / "folds.mat", DATA, protocol)
    again = Protocol(fold_file=str(tmp_path / "folds.mat")).splits(DATA)
    assert list(map(scoring.split_hash, again)) == list(map(scoring.split_hash, protocol.splits(DATA)))


@pytest.mark.parametrize("form", ["header", "plain", "stack", "cell"])
def test_every_form_of_scores_gives_scikit_learns_figures(splits, tmp_path, form):
    matrices = [guess[rows] for guess, rows in zip(GUESSES, rows_to_score(splits), strict=True)]
    # A shell lists these as 10, 11, 8, 9.
    paths = [tmp_path / f"fold{number}.csv" for number in (8, 9, 10, 11)]
    for matrix, path in zip(matrices, paths, strict=True):
        if form == "header":
            pd.DataFrame(matrix, columns=DATA.label_names).iloc[:, ::-1].to_csv(path)
        else:
            np.savetxt(path, matrix)
    np.save(tmp_path / "all.npy", GUESSES)
    scipy.io.savemat(tmp_path / "all.mat", {"outputs": np.fromiter((matrix.T for matrix in matrices), object)})
    given = {"stack": [tmp_path / "all.npy"], "cell": [tmp_path / "all.mat"]}.get(form, sorted(paths))
    assert score(splits, tmp_path / "out", *given) == 0
    assert_allclose(precisions(tmp_path / "out"), expected_precisions(splits), rtol=1e-5)


def test_scores_join_our_folder_pair_with_our_runs_and_overwrite_nothing(splits, tmp_path, capsys):
    out = tmp_path / "out"
    mvml_jax.evaluate(DATA, "prior", folds=4, noise=50, out=out)
    ours = precisions(out)
    np.save(tmp_path / "logits.npy", 10 * GUESSES - 5)
    np.save(tmp_path / "other.npy", GUESSES[::-1])
    assert score(splits, out, tmp_path / "logits.npy") == score(splits, out, tmp_path / "logits.npy") == 0
    assert score(splits, out, tmp_path / "other.npy") == 2
    assert "already holds other scores" in capsys.readouterr().err
    assert precisions(out, 0) == ours
    assert_allclose(precisions(out), expected_precisions(splits), rtol=1e-5)
    runs = records.load_all(out)
    assert len(runs) == 8 and len({(run.split, run.split_hash) for run in runs}) == 4
    assert {run.method for run in runs if run.metrics["hamming_loss"] is None} == {"peer"}


def test_some_splits_can_be_scored_alone(splits, tmp_path):
    np.save(tmp_path / "third.npy", GUESSES[2])
    assert score(splits, tmp_path / "out", tmp_path / "third.npy", flags=["--only=3"]) == 0
    assert_allclose(precisions(tmp_path / "out"), expected_precisions(splits)[2:3], rtol=1e-5)


@pytest.mark.parametrize(
    ("scores", "flags", "message"),
    [
        (GUESSES[:3], [], "4 splits and 3 matrices"),
        (GUESSES[:, :7], [], "have the shape (7, 16)"),
        (GUESSES * np.nan, [], "NaN or infinite"),
        (GUESSES, ["--name=dcl"], "one of our methods"),
        (GUESSES, ["--only=0"], "from 1 to 4"),
    ],
)
def test_bad_scores_are_refused_before_anything_is_written(splits, tmp_path, capsys, scores, flags, message):
    np.save(tmp_path / "scores.npy", scores)
    assert score(splits, tmp_path / "out", tmp_path / "scores.npy", flags=flags) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_other_splits_are_refused(splits, tmp_path, capsys):
    before = splits.read_bytes()
    assert main(["split", *PROTOCOL, "--split_seed=1", f"--out={splits}"]) == 2 and splits.read_bytes() == before
    mvml_jax.evaluate(DATA, "prior", folds=4, noise=50, split_seed=1, out=tmp_path / "out")
    np.save(tmp_path / "scores.npy", GUESSES)
    assert score(splits, tmp_path / "out", tmp_path / "scores.npy") == 2
    assert "split_seed was 1" in capsys.readouterr().err


def test_unknown_entries_of_the_truth_count_in_no_figure(tmp_path):
    known = np.random.default_rng(0).random(DATA.truth.shape) < 0.3
    data = mvml_jax.Dataset.from_arrays(DATA.views, DATA.labels, truth=np.where(known, DATA.truth, np.nan))
    split_file.write(tmp_path / "splits.mat", data, Protocol(folds=2))
    np.save(tmp_path / "scores.npy", [np.where(known, DATA.truth, 1.0)] * 2)
    assert score(tmp_path / "splits.mat", tmp_path / "out", tmp_path / "scores.npy") == 0
    stored = json.loads((tmp_path / "out/results.json").read_text())
    assert stored["scored_against"] == "the known entries of the truth"
    assert [stored["results"][0]["metrics"][name]["mean"] for name in ("macro_auc", "micro_f1")] == [1, 1]


@pytest.mark.parametrize("name", ["splits_v1.mat", "splits_v2.mat"])
def test_a_file_of_every_format_can_still_be_scored(name, tmp_path):
    path = Path(__file__).with_name("fixtures") / name
    np.save(tmp_path / "truth.npy", [scipy.io.loadmat(path)["reference_labels"]] * 2)
    assert score(path, tmp_path / "out", tmp_path / "truth.npy") == 0
    assert precisions(tmp_path / "out") == [1, 1]
