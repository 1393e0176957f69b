"""Data on disk. The limits are lowered, so that small files take the path of large ones."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import Classifier, Dataset, load
from mvml_jax.cli.main import main
from mvml_jax.data import disk, leaks, repeats
from mvml_jax.data.describe import describe
from mvml_jax.data.protocols import training_split
from mvml_jax.data.splits import Run
from mvml_jax.errors import InputError
from mvml_jax.jobs.job import Job
from mvml_jax.training import programs
from mvml_jax.training.feed import Feed

ROWS = 600
GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(ROWS, 12)).astype(np.float32)
Y = (X[:, :3] + 0.3 * GENERATOR.normal(size=(ROWS, 3)) > 0.3).astype(np.int8)


@pytest.fixture
def make_large(monkeypatch):
    def lower():
        monkeypatch.setattr(disk, "MOST_IN_MEMORY", 1000)
        monkeypatch.setattr(disk, "_STRETCH_BYTES", 2000)
        monkeypatch.setattr("mvml_jax.data.readers.tables.parquet._MOST_BATCH_ROWS", 128)

    return lower


def mapped(path, array, mode="r"):
    np.save(path, array)
    return np.load(path, mmap_mode=mode)


def table():
    frame = pd.DataFrame(X[:, :6], columns=list("abcdef"))
    frame.loc[::7, "b"] = np.nan
    return frame.assign(
        name=[f"n{row}" for row in range(ROWS)],
        count=np.arange(ROWS) % 5,
        colour=["red", "blue"] * (ROWS // 2 - 1) + ["red", "green"],
        shade=pd.Categorical(["dark"] * (ROWS - 9) + ["pale"] * 9),
        vector=list(X[:, 6:]),
        inner=[{"x": float(value)} for value in X[:, 0] ** 2],
        **{f"y{at}": Y[:, at] for at in range(3)},
    )


def write_folder(folder, frame):
    for part in range(3):
        (folder / f"site={'uvw'[part]}").mkdir(parents=True)
        rows = frame[part * 200 : part * 200 + 200]
        rows.to_parquet(folder / f"site={'uvw'[part]}/part.parquet", index=False, row_group_size=90)
    return folder


@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f8")], ids=["rows", "columns", "big-endian"])
def test_a_view_on_disk_is_indexed_as_its_array_is(tmp_path, make_large, stored):
    make_large()
    [view] = Dataset.from_arrays(mapped(tmp_path / "x.npy", stored)[5:, 1:]).views
    rows, array = np.random.default_rng(0).integers(-500, 500, 300), X[5:, 1:]
    assert isinstance(view, disk.DiskView) and view.dtype == np.float32
    keys = [rows, [4, 4, 6], [], 7, np.s_[:], np.s_[400:3:-7], array[:, 0] > 0, np.ix_(rows, [3, 1])]
    for key in [*keys, np.s_[:, 2], np.s_[:, 2:5], np.s_[:, [4, 0]], np.s_[rows, 1:3], np.s_[[1, 2], [3, 4]]]:
        assert_array_equal(view[key], array[key])
    assert_array_equal(pickle.loads(pickle.dumps(view[:, 1:]))[rows], array[rows, 1:])
    with pytest.raises(IndexError):
        view[[ROWS]]


def test_changes_to_an_array_that_is_copied_on_writing_survive(tmp_path, make_large):
    make_large()
    array = mapped(tmp_path / "x.npy", X, "c")
    array[3] = 9
    assert (Dataset.from_arrays(array).views[0][3] == 9).all() and (array[3] == 9).all()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of a process's memory")
def test_reading_a_whole_file_does_not_keep_it_in_memory(tmp_path):
    script = """
import sys, numpy as np
from mvml_jax.data.disk import DiskView
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
view, before = DiskView(np.load(sys.argv[1], mmap_mode="r")), peak()
assert not view[np.arange(0, len(view), 16)].any()
print(peak() - before)
"""
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**18, 256))
    grown = subprocess.run([sys.executable, "-c", script, tmp_path / "x.npy"], capture_output=True, check=True)
    assert int(grown.stdout) < 2**28 / 3


@pytest.mark.parametrize("joined", [False, True])
def test_a_folder_read_in_pieces_is_the_folder_read_whole(tmp_path, make_large, joined):
    frame, options = table(), {"id": "name", "labels": "y*"}
    if joined:
        frame[["name", "y0", "y1", "y2"]][:0:-1].assign(name=lambda own: own.name.replace("n9", "new")).to_csv(
            tmp_path / "labels.csv", index=False
        )
        frame = frame.drop(columns=["y0", "y1", "y2"]).assign(when=pd.date_range("2020", periods=ROWS, freq="7h"))
        options |= {"labels": tmp_path / "labels.csv", "views": {"first": "a:c,when", "second": "d:vector,site"}}
    folder = write_folder(tmp_path / "table", frame)
    whole = load(folder, **options)
    make_large()
    large = load(folder, **options)
    assert all(isinstance(view, disk.DiskView) for view in large.views)
    assert (large.layout, large.notes, large.fingerprint()) == (whole.layout, whole.notes, whole.fingerprint())
    assert_array_equal(large.ids, whole.ids)
    assert describe(large).replace("on disk", "dense").split()[-60:] == describe(whole).split()[-60:]


def test_a_large_offset_and_the_index_of_pandas_survive_the_pieces(tmp_path, make_large):
    seconds = 1.7e9 + 0.25 * (np.arange(ROWS) % 50)
    frame = pd.DataFrame({"t": seconds, "a": X[:, 0], "y": Y[:, 0]}, pd.RangeIndex(10, 10 + ROWS, name="line"))
    frame.to_parquet(tmp_path / "t.parquet")
    make_large()
    data = load(tmp_path / "t.parquet", labels="y", id="line")
    assert data.ids[[0, -1]].tolist() == ["10", "609"]
    for own in (data, load(tmp_path / "t.parquet", layout=data.layout)):
        assert_array_equal(own.views[0][:, 0] - own.views[0][0, 0], seconds - seconds[0])


def test_errors_name_the_row_of_the_whole_table_and_a_full_disk(tmp_path, make_large, monkeypatch):
    make_large()
    frame, array = table(), X.copy()
    frame.loc[555, "c"] = array[555, 2] = np.inf
    with pytest.raises(InputError, match="column 'c', row 556"):
        load(write_folder(tmp_path / "table", frame), id="name", labels="y*")
    with pytest.raises(InputError, match="row 556, column 3"):
        Dataset.from_arrays(mapped(tmp_path / "x.npy", array))
    usage = disk.shutil.disk_usage(tmp_path)
    monkeypatch.setattr(disk.shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(InputError, match="TMPDIR"):
        load(tmp_path / "table", id="name", labels="y*")


def test_many_rows_are_dealt_once_each_in_stretches_and_mixed_within_batches(monkeypatch):
    monkeypatch.setattr("mvml_jax.training.feed.MANY_ROWS", 1000)
    monkeypatch.setattr("mvml_jax.training.feed.DEVICE_VALUES", 5 * 4096)
    monkeypatch.setattr("mvml_jax.training.feed._STRETCH_VALUES", 5 * 16)
    generator, rows = np.random.default_rng(0), 20_000
    first = generator.random(rows) < 0.5
    present = np.stack([first, ~first], axis=1)
    data = Dataset.from_arrays([np.ones((rows, 2))] * 2, np.arange(rows) < rows / 2, present=present)
    split = training_split(data, 0, "independent")
    feed, chunks = Feed(data.views, Run(split), 64, 2), []
    for epoch in range(2):
        blocks = list(feed.epoch(epoch, feed.shape))
        chunks.append([np.sort(block.rows[block.inputs.present.any(axis=-1)]) for block in blocks])
        assert_array_equal(np.sort(np.concatenate(chunks[-1])), np.sort(split.train))
        assert sum(block.inputs.used.sum() for block in blocks) == len(split.train)
        # The file is sorted by its label, and a batch drawn at random would vary by 0.06.
        shares = np.concatenate([(block.codes == 1).sum(axis=(1, 2)) / 64 for block in blocks])
        assert shares.std() < 0.1
    places = np.searchsorted(np.sort(split.train), chunks[0][0])
    assert (np.diff(places) == 1).mean() > 0.9
    assert np.isin(chunks[0][0], chunks[1][0]).mean() < 0.4


def test_among_many_rows_exact_repeats_and_copies_of_rare_labels_are_found(monkeypatch):
    monkeypatch.setattr(repeats, "MOST_ROWS_FOR_NEAR", 100)
    monkeypatch.setattr("mvml_jax.data.views.MANY_ROWS", 50)
    features, rare = X.copy(), np.arange(ROWS) % 60 == 1
    features[[100, 200]], features[300, :], features[:, 5] = features[7], -features[7], rare
    sets = repeats.repeat_sets([features], np.ones((ROWS, 1), bool))
    assert sets[7] == sets[100] == sets[200] and len(set(sets)) == ROWS - 2
    assert leaks.copies(Dataset.from_arrays(features, rare)) == {"column 6 of view1": "label1"}


def test_a_fit_from_disk_stopped_within_an_epoch_predicts_as_one_from_memory(tmp_path, make_large, monkeypatch):
    monkeypatch.setattr("mvml_jax.training.feed.MANY_ROWS", 100)
    monkeypatch.setattr("mvml_jax.training.feed.DEVICE_VALUES", 4000)
    monkeypatch.setattr("mvml_jax.training.feed._STRETCH_VALUES", 100)
    data = [f"--data={write_folder(tmp_path / 'table', table())}"]
    fit = ["fit", *data, "--id=name", "--labels=y*", "--method=mlp", "--epochs=3", "--set=batch_size=32"]

    def scores(name):
        assert main([*fit, f"--out={tmp_path / name}"]) == 0
        assert main(["predict", *data, f"--model={tmp_path / name}", f"--out={tmp_path / name}.csv"]) == 0
        return pd.read_csv(f"{tmp_path / name}.csv", index_col=0)

    expected, jobs = scores("memory"), []
    make_large()
    with monkeypatch.context() as patch:
        advance, enter = programs.Programs.advance, Job.__enter__
        patch.setattr(Job, "__enter__", lambda job: jobs.append(job) or enter(job))
        patch.setattr(programs.Programs, "advance", lambda *a: setattr(jobs[0].signals, "stopping", 1) or advance(*a))
        assert main([*fit, f"--out={tmp_path / 'disk'}"]) == 75
    assert [path.name for path in tmp_path.glob("disk*/checkpoints/*/*")] == ["0.1"]
    assert_allclose(scores("disk"), expected, atol=1e-5)


def test_methods_are_evaluated_alike_on_mapped_files(tmp_path, make_large, capsys):
    np.save(tmp_path / "x.npy", X), np.save(tmp_path / "y.npy", Y)
    study = ["evaluate", f"--data={tmp_path / 'x.npy'}", f"--labels={tmp_path / 'y.npy'}", "--split=holdout"]
    study += ["--folds=1", "--method=linear,lightgbm"]
    assert main([*study, f"--out={tmp_path / 'memory'}"]) == 0
    make_large()
    assert isinstance(load(tmp_path / "x.npy").views[0], disk.DiskView)
    assert main([*study, f"--out={tmp_path / 'disk'}"]) == 0
    for path in (tmp_path / "memory/runs").glob("*.npz"):
        assert_array_equal(np.load(tmp_path / "disk/runs" / path.name)["scores"], np.load(path)["scores"])
    assert path


def test_auto_learns_from_a_sample_of_rows_on_disk(tmp_path, make_large):
    make_large()
    order, settings = np.argsort(Y[:500, 0]), {"most_rows": 200, "without": "kernel+boosted+forest"}
    model = Classifier(settings=settings).fit(mapped(tmp_path / "x.npy", X[order]), Y[order])
    assert any("sample of 200 rows" in note for note in model.notes_)
    assert (model.predict(X[500:]) == Y[500:]).mean() > 0.85
