"""The papers' scripts in quick mode, on small generated files under the papers' names."""

import importlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose

from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.readers import load
from mvml_jax.models import registry
from mvml_jax.study import split_file


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "experiments")
    return importlib.import_module


@pytest.fixture
def run(script, tmp_path):
    data, folder = demo(200), tmp_path / "data/deeper"
    folder.mkdir(parents=True)
    views = np.fromiter(data.views[1:], object)
    scipy.io.savemat(folder / "corel5k_four_view.mat", {"X": views, "label": data.truth})
    protocol = Protocol(folds=2, missing_views=0.5, missing_labels=0.5)
    split_file.write(folder / "corel5k_four_view_folds.mat", load(folder / "corel5k_four_view.mat"), protocol)
    candidates = {"partial_labels": (data.labels | data.truth).T, "target": data.truth.T}
    scipy.io.savemat(folder / "YeastCC.mat", {"data": data.views[1], **candidates})
    scipy.io.savemat(folder / "Enron.mat", {"data": data.views[1], "target": data.truth.T})

    def run(name, *flags):
        module, where = script(name), [f"--data_dir={tmp_path}/data", f"--out={tmp_path}/out"]
        return module.main(module.PAPER, module.__doc__, [*where, "--quick", *flags])

    return run


def results(tmp_path, case):
    return json.loads((tmp_path / "out" / case / "results.json").read_text())


def test_dcls_studies_run_list_what_is_lacking_resume_and_make_a_report(run, tmp_path, capsys):
    comparisons = ["--study=main,complete,missing_views,missing_labels", "--method=prior"]
    assert run("dcl_studies", *comparisons) == 0
    out, err = capsys.readouterr()
    assert "pascal07_six_view.mat" in err and "Lacking corel5k" not in err and out.count("Skipped") == 1
    assert results(tmp_path, "main/corel5k")["config"]["fold_file"].endswith("corel5k_four_view_folds.mat")
    assert results(tmp_path, "missing_labels/corel5k-labels0.7")["config"]["missing_labels"] == 0.7
    assert run("dcl_studies", *comparisons) == 0 and capsys.readouterr().err.count("0 of 2 runs to train") == 9

    assert run("dcl_studies", "--study=ablation,gamma,channels", "--set=alpha=0.5", "--folds=1") == 0
    rows = results(tmp_path, "ablation/corel5k")["results"][:8]
    switches = {(row["settings"]["alpha"], row["settings"]["beta"] > 0, row["settings"]["gamma"] > 0) for row in rows}
    assert switches == set(itertools.product([0, 0.5], [False, True], [False, True]))
    assert len(results(tmp_path, "gamma/corel5k")["results"]) == 5
    for maps in json.loads((tmp_path / "out/channels/corel5k/study.json").read_text())["heat_maps"].values():
        first, *_, last = maps["panels"].values()
        assert len(maps["panels"]) == 4 and first != last
        assert_allclose(np.diag(last), np.ones(4), rtol=1e-4)

    folders = [f"{tmp_path}/out/{study}" for study in ("main", "missing_labels", "channels")]
    assert main(["report", *folders, f"--out={tmp_path}/report.html"]) == 0
    page = (tmp_path / "report.html").read_text()
    for text in ("MTD (published)", "four of the paper", "Not the full study", "protocol changes", "within a row"):
        assert text in page


def test_rehcs_studies_run(run, tmp_path):
    assert run("rehc_studies", "--study=real,synthetic", "--method=prior", "--data_sets=Yeast*,enron-noise50") == 0
    assert results(tmp_path, "synthetic/enron-noise50")["config"]["noise"] == 50
    assert run("rehc_studies", "--study=lambda,gap,gap_synthetic") == 0
    assert [row["finished"] for row in results(tmp_path, "lambda/YeastCC")["results"]] == [2] * 5
    assert sorted(path.name for path in tmp_path.glob("out/*/*")) == [
        *["YeastCC"] * 3,
        "enron-noise150",
        "enron-noise50",
    ]
    assert main(["report", f"{tmp_path}/out/gap", f"--out={tmp_path}/report.html"]) == 0
    assert "relative gap" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("name", ["dcl_studies", "rehc_studies"])
def test_the_rows_of_every_study_are_valid_and_differ(script, name):
    for study in script(name).PAPER.studies.values():
        methods = [registry.create(variant.method, variant.settings) for variant in study.variants]
        assert len(set(map(repr, methods))) == len(methods), study.title


def test_no_method_of_a_main_table_may_learn_from_the_validation_rows(script):
    data = demo(200)
    studies = [study for name in ("dcl", "rehc") for study in script(f"{name}_studies").PAPER.studies.values()]
    tables = [study for study in studies if any(variant.method == "auto" for variant in study.variants)]
    for options in (options for study in tables for options in study.protocols.values()):
        split = Protocol(**options).splits(data)[0]
        assert len(split.learnable) == len(split.train)
    assert {variant.method for study in tables for variant in study.variants} == set(registry.METHODS) - {
        "dcl_rehc",
        "lightgbm",
    }


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--study=mian", "Did you mean 'main'"),
        ("--data_sets=espgame", "nothing to run"),
        ("--data_sets=corel", "Did you mean 'corel5k'"),
        ("--set=hiden=3", "Did you mean 'hidden'"),
    ],
)
def test_bad_flags_are_refused(run, tmp_path, capsys, flag, message):
    assert run("dcl_studies", "--method=dcl", flag) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_frequencies_equal_listing_every_subset(script):
    generator = np.random.default_rng(0)
    truth = generator.random((30, 8)) < 0.4
    candidates, anchors = truth | (generator.random((30, 8)) < 0.3), np.arange(0, 30, 2)
    expected = []
    for order in range(1, 5):
        shares = {True: [], False: []}
        for row in anchors:
            for subset in map(list, itertools.combinations(np.flatnonzero(candidates[row]), order)):
                shares[truth[row, subset].all()].append(np.delete(candidates, row, 0)[:, subset].all(axis=1).mean())
        expected.append([np.mean(shares[True]), np.mean(shares[False])])
    assert_allclose(script("frequency_gap").frequencies(truth, candidates, anchors), np.transpose(expected))


def test_the_channels_similarities_leave_out_absent_rows(script):
    codes = np.array([[[2, 0], [1, 1]], [[0, 2], [0, 0]]], float)
    of_means, within_rows = script("channels").similarities(codes)
    assert_allclose([of_means[0, 1], within_rows[0, 1], within_rows[1, 1]], [1, np.sqrt(0.5), 1])
