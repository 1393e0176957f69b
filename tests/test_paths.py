"""Users' paths, and files that are replaced whole."""

import errno
import gzip
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mvml_jax import InputError, files, load, outputs, paths

COLUMNS = [("id", np.array(["007", "=1+1"], object)), ("é", np.float32([0.25, np.nan])), ("n", np.uint8([1, 0]))]


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def test_home_and_file_urls_are_local_and_other_urls_are_refused(tmp_path):
    assert paths.local("~/a b.csv") == paths.local((tmp_path / "a b.csv").as_uri()) == tmp_path / "a b.csv"
    assert paths.local("~$book.xlsx") == Path("~$book.xlsx") and paths.local("12:30/a") == Path("12:30/a")
    for name in ("gs://bucket/model", Path("gs://bucket/model")):
        with pytest.raises(InputError, match="gcsfuse"):
            paths.output_folder(name)
    with pytest.raises(InputError, match="not a path"):
        paths.output_file("-")
    Path("notes:").mkdir()
    assert paths.resolved("notes:/a") == tmp_path / "notes:" / "a"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *[(name, "one of the input files") for name in ("train.csv", "soft.csv", "hard.csv", "new/../train.csv")],
        ("parts/scores.parquet", "inside the input"),
        ("model/model.json", "inside the model"),
        ("to_model/new/scores.csv", "inside the model"),
        ("study/job.json", "record of the job"),
        ("other.csv/scores.csv", "is a file"),
        ("new/", "is a folder"),
        ("", "not a path"),
    ],
)
def test_an_output_may_not_destroy_an_input_or_a_model(name, message):
    for file in ("train.csv", "other.csv", "parts/0.parquet", "model/model.json", "study/job.json"):
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text('{"format": "mvml_jax model"}')
    Path("soft.csv").symlink_to("train.csv")
    Path("hard.csv").hardlink_to("train.csv")
    Path("to_model").symlink_to("model")
    inputs = ["~/train.csv", Path("parts"), "tag_*", None]
    with pytest.raises(InputError, match=message):
        paths.output_file(name, inputs)
    assert paths.output_file("other.csv", inputs) == Path("other.csv").absolute()


def test_an_input_that_is_a_url_is_still_an_input(tmp_path):
    Path("train.csv").write_text("x\n0.5\n")
    with pytest.raises(InputError, match="one of the input files"):
        paths.output_file("train.csv", ["gs://bucket/a.csv", (tmp_path / "train.csv").as_uri()])
    with pytest.raises(InputError, match="gcsfuse"):
        load("train.csv", views={"scan": "gs://bucket/parts"})


def test_a_plain_name_reaches_the_same_folder():
    folder = Path("Project [2024] *\\")
    folder.mkdir()
    with paths.plainly_named(folder) as plain:
        (plain / "a").write_text("kept")
        assert not set(str(plain)) & set("[*\\")
    assert (folder / "a").read_text() == "kept" and not plain.exists()


def test_replacing_keeps_links_modes_and_the_longest_names():
    private = Path("x" * 251 + ".csv")
    private.touch(0o640)
    Path("link.csv").symlink_to(private)
    outputs.write_table("link.csv", COLUMNS)
    assert private.read_text("utf-8") == "id,é,n\n007,0.25,1\n'=1+1,,0\n" and Path("link.csv").is_symlink()
    assert stat.S_IMODE(private.stat().st_mode) == 0o640
    paths.beside(private, ".unfinished").mkdir()


def test_a_mount_without_renames_or_modes_is_written(monkeypatch):
    def lacking(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    Path("a.json").write_text("old")
    for call in ("replace", "rename", "chmod", "chown", "fsync"):
        monkeypatch.setattr(os, call, lacking)
    files.write_json(Path("a.json"), 1)
    assert os.listdir() == ["a.json"] and Path("a.json").read_text() == "1\n"


def test_the_next_write_removes_what_a_killed_one_left_but_not_a_live_ones():
    killed = "with files.replacing(pathlib.Path('a')): os._exit(1)"
    subprocess.run([sys.executable, "-c", f"import os, pathlib\nfrom mvml_jax import files\n{killed}"])
    assert len(os.listdir()) == 1
    with files.replacing(Path("b")):
        files.write_json(Path("c"), 1)
    assert sorted(os.listdir()) == ["b", "c"]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.TSV", lambda name: pd.read_csv(name, sep="\t", dtype={"id": str}).replace("'=1+1", "=1+1")),
        ("a.jsonl.xz", lambda name: pd.read_json(name, lines=True, dtype=False)),
        ("a.json", lambda name: pd.read_json(name, dtype=False)),
        ("a.parquet", pd.read_parquet),
        ("a.feather", pd.read_feather),
        ("a.xlsx", lambda name: pd.read_excel(name, engine="openpyxl", dtype={"id": str})),
        ("a.npz", lambda name: pd.DataFrame(dict(np.load(name)))),
    ],
)
def test_a_table_has_the_format_of_its_suffix(name, read):
    outputs.write_table(name, COLUMNS)
    pd.testing.assert_frame_equal(read(name), pd.DataFrame(dict(COLUMNS)), check_dtype=False)


def test_other_formats():
    for name in ("a.npy", "a.csv.gz", "a.xlsx"):
        outputs.write_table(name, COLUMNS)
    np.testing.assert_array_equal(np.load("a.npy"), [[0.25, 1], [np.nan, 0]])
    packed = Path("a.csv.gz").read_bytes()
    assert gzip.decompress(packed).startswith(b"id,") and b"partial" not in packed
    assert openpyxl.load_workbook("a.xlsx").active["A3"].data_type == "s"
    for name in ("a.xls", "a.xlsm", "a.ipc", "a.parquet.gzip", "a.tar.gz"):
        with pytest.raises(InputError, match=r"\.xlsx"):
            outputs.check_format(name)
