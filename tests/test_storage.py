"""Saving and opening models: odd paths, failures, kills and damage."""

import errno
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from saved_models import FOLDER
from test_estimator import Ridge, X, Y

from mvml_jax import Classifier, InputError, files


@pytest.fixture
def model():
    return Classifier(Ridge()).fit(X, Y)


def opened(folder):
    return Classifier.load(folder, Ridge())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["Project [2024]/a*\\b", os.fsdecode(b"caf\xe9"), "x" * 255], ids=range(3))
def test_any_path_works_for_both_formats(model, tmp_path, name):
    folder = shutil.copytree(FOLDER / "linear", tmp_path / name)
    assert Classifier.load(folder).label_names_ == ("p", "q", "r")
    model.save(folder)
    assert_array_equal(opened(folder).predict_proba(X), model.predict_proba(X))
    assert [path.suffix for path in folder.glob("arrays-*")] == [".npz"] and (folder / "expected.csv").exists()


def test_what_the_user_sets_is_saved(model, tmp_path):
    model.thresholds_ = 0.7
    model.thresholds_ = {"label2": 0.1}
    model.thresholds_[2] = 0.9
    model.label_names_ = ["a", "b", "c"]
    model.save(tmp_path)
    assert opened(tmp_path).thresholds_.tolist() == [0.7, 0.1, 0.9] and opened(tmp_path).label_names_ == ("a", "b", "c")
    assert_array_equal(opened(tmp_path).predict(X), model.predict_proba(X) > [0.7, 0.1, 0.9])
    for wrong in ([0.5, 0.5], 50, np.nan, {"label9": 0.5}):
        with pytest.raises(InputError, match="label"):
            model.thresholds_ = wrong


@pytest.mark.parametrize("fault", ["full disk", "wrong bytes"])
def test_a_failed_save_leaves_the_old_model(model, tmp_path, monkeypatch, fault):
    model.save(tmp_path / "old")
    before = contents(tmp_path)

    def sync(descriptor):
        if fault == "full disk":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.pwrite(descriptor, b"\xff" * 4, 200)

    monkeypatch.setattr(os, "fsync", sync)
    for name in ("old", "new"):
        with pytest.raises((OSError, InputError), match=r"No space|not those that were saved"):
            model.save(tmp_path / name)
    assert contents(tmp_path) == before and os.listdir(tmp_path) == ["old"]


def test_what_a_killed_save_left_goes_with_the_next(model, tmp_path):
    left = [tmp_path / f"arrays-{'0' * 16}.npz", tmp_path / ".mvml-00000000-1-00000000.partial"]
    for path in left:
        path.touch()
        os.utime(path, (0, 0))
    model.save(tmp_path)
    assert not any(map(Path.exists, left)) and opened(tmp_path).label_names_ == model.label_names_


def test_a_private_model_stays_private_even_without_renames(model, tmp_path, monkeypatch):
    def lacking(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    model.save(tmp_path)
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    monkeypatch.setattr(os, "replace", lacking)
    monkeypatch.setattr(os, "rename", lacking)
    model.thresholds_ = 0.25
    model.save(tmp_path)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}
    assert opened(tmp_path).thresholds_[0] == 0.25


def test_other_folders_are_left_alone(model, tmp_path):
    model.save(tmp_path / "model")
    (tmp_path / "model.json").write_text('{"format": "another tool"}')
    for path, message in [(tmp_path, "not a model to replace"), (tmp_path / "model" / "inner", "inside the model")]:
        with pytest.raises(InputError, match=message):
            model.save(path)


def test_every_edit_of_the_record_is_noticed_but_spacing_is_not(model, tmp_path):
    model.save(tmp_path)
    file = tmp_path / "model.json"
    record = json.loads(file.read_text())
    edits = [record | {name: 1} for name in record if record[name] != 1]
    edits += [{name: record[name] for name in record if name != dropped} for dropped in record]
    for edited in edits:
        file.write_text(json.dumps(edited))
        with pytest.raises(InputError, match=r"damaged|not a saved model"):
            opened(tmp_path)
    files.write_json(file, record | {"format_version": 99})
    with pytest.raises(InputError, match="Upgrade"):
        opened(tmp_path)
    file.write_text(json.dumps(record, indent=4), newline="\r\n")
    assert_array_equal(opened(tmp_path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(InputError, match="imports no code"):
        Classifier.load(tmp_path)
    [arrays] = tmp_path.glob("arrays-*")
    arrays.write_bytes(arrays.read_bytes()[:-1])
    with pytest.raises(InputError, match="not those that were saved"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"method": "os:system"}, "Unknown method"), ({"sha256": "0"}, "not those"), ({"token": "../a"}, "Cannot read")],
)
def test_a_changed_model_of_version_1_is_refused(tmp_path, change, message):
    record = shutil.copytree(FOLDER / "linear", tmp_path / "model") / "model.json"
    files.write_json(record, json.loads(record.read_text()) | change)
    with pytest.raises(InputError, match=message):
        Classifier.load(record.parent)


def test_an_earlier_revision_is_upgraded_and_a_later_one_refused(model, tmp_path, monkeypatch):
    model.save(tmp_path / "first")
    with monkeypatch.context() as patch:
        patch.setattr(Ridge, "revision", 2)
        patch.setattr(Ridge, "upgrade", lambda _, state, revision: {"weights": -revision * state["weights"]})
        opened(tmp_path / "first").save(tmp_path / "second")
        np.testing.assert_allclose(opened(tmp_path / "second").predict_proba(X), 1 - model.predict_proba(X), atol=1e-6)
    with pytest.raises(InputError, match="later revision"):
        opened(tmp_path / "second")
