"""MATLAB, NPZ, ARFF and svmlight files, fold files, and public sets by name."""

import bz2
import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import subprocess
import sys
import threading
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

import mvml_jax
from mvml_jax import Dataset, InputError, load
from mvml_jax.data.fold_file import read_folds
from mvml_jax.data.readers import named
from mvml_jax.data.views import dense

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(1, 250, (12, 5)).astype(np.uint8), RANDOM.normal(size=(12, 3)).astype(np.float32)
Y = (RANDOM.random((12, 4)) < 0.4).astype(float)


def cell(*items):
    array = np.empty((1, len(items)), object)
    for at, item in enumerate(items):
        array[0, at] = item
    return array


def save_mat(path, variables, version="5"):
    """Version 7.3 is HDF5 behind MATLAB's header, with every matrix transposed and cells as references."""
    if version == "5":
        scipy.io.savemat(path, variables)
        return path

    def write(group, name, value):
        if sp.issparse(value):
            node, value = group.create_group(name), sp.csc_array(value)
            node.attrs["MATLAB_sparse"] = value.shape[0]
            node.update({"data": value.data, "ir": value.indices, "jc": value.indptr})
        elif value.dtype == object:
            inner = group.file.require_group("#refs#")
            references = [[write(inner, f"{name}{at}", item).ref] for at, item in enumerate(value.ravel())]
            node = group.create_dataset(name, data=references, dtype=h5py.ref_dtype)
        else:
            node = group.create_dataset(name, data=value.T)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def matrices(data):
    return [dense(view, slice(None)) for view in data.views]


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"X": cell(A, B), "label": Y}, {}),
        ({"dataMVML": cell(A.T, B).T, "target": 2 * Y.T - 1}, {}),
        ({"data": cell(sp.csc_array(A.astype(float)), B.T), "target": sp.csc_array(Y.T)}, {}),
        ({"feats": cell(A, B), "gnd": Y}, {"features": "feats", "labels": "gnd"}),
        ({"a": A, "b": B, "gnd": Y}, {"views": {"one": "a", "two": "b"}, "labels": "gnd"}),
        ({"xt": cell(A[:8], B[:8]), "xs": cell(A[8:], B[8:]), "yt": Y[:8], "ys": Y[8:]}, {}),
    ],
)
def test_matlab_layouts_give_the_same_data(tmp_path, version, variables, options):
    data = load(save_mat(tmp_path / "set.mat", variables, version), **options)
    for read, written in zip(matrices(data), [A, B], strict=True):
        assert_array_equal(read, written)
    assert_array_equal(data.labels, Y)
    assert data.known.all() and data.name == "set" and not data.candidates
    assert_array_equal(data.parts, ["train"] * 8 + ["test"] * 4 if "xt" in variables else None)


def test_candidates_masks_and_zero_rows(tmp_path):
    present, known, blanked = np.ones((12, 2)), RANDOM.random(Y.shape) < 0.7, B.copy()
    present[0, 0], blanked[5] = 0, 0
    variables = {"X": cell(A, blanked), "partial_labels": np.ones((4, 12)), "target": Y.T, "W": present, "G": known}
    path = save_mat(tmp_path / "set.mat", variables)
    data = load(path, present="W", known="G")
    assert data.candidates and "--zero_rows=missing" in " ".join(data.notes)
    for read, written in [(data.truth, Y), (data.present, present), (data.known, known), (data.labels, known)]:
        assert_array_equal(read, written)
    assert np.argwhere(~load(path, zero_rows="missing").present).tolist() == [[5, 1]]


def test_minus_one_is_never_guessed_silently(tmp_path):
    two = save_mat(tmp_path / "two.mat", {"X": B, "Y": 2 * Y - 1})
    assert "--minus_one=unknown" in load(two).notes[0]
    assert_array_equal(load(two, minus_one="unknown").known, Y)
    labels = RANDOM.integers(-1, 2, Y.shape)
    three = save_mat(tmp_path / "three.mat", {"X": B, "Y": labels})
    with pytest.raises(InputError, match="--minus_one"):
        load(three)
    assert_array_equal(load(three, minus_one="unknown").known, labels != -1)
    assert_array_equal(load(three, minus_one="negative").known, labels != 0)


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({"stuff": A, "gnd": Y}, {}, "stuff, gnd.*--features"),
        ({"X": A, "Y": Y}, {"labels": "YY"}, "Unknown variable.*'YY'"),
        ({"X": A, "Y": Y[:7]}, {}, "X is 12 x 5, Y is 7 x 4"),
        ({"X": A, "Y": Y, "label": Y}, {}, "both Y and label"),
        ({"X": "text", "Y": Y}, {}, "not a matrix"),
        ({"X": A, "Y": Y + 1}, {}, "is 2 in row"),
        ({"X": A, "Y": Y}, {"ignore": "a"}, "--ignore does not apply"),
        ({"X": A, "Y": Y}, {"lables": "Y"}, "Did you mean 'labels'"),
    ],
)
def test_matlab_mistakes_are_named(tmp_path, variables, options, message):
    with pytest.raises(InputError, match=message):
        load(save_mat(tmp_path / "set.mat", variables), **options)


@pytest.mark.parametrize("suffix", ["mat", "npz", "arff", "arff.gz", "svm", "parquet", "csv", "xlsx"])
@pytest.mark.parametrize("content", [b"", bytes(range(256)) * 3, None])
def test_damaged_and_absent_files_are_input_errors(tmp_path, suffix, content):
    path = tmp_path / f"broken.{suffix}"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match="broken"):
        load(path)


def test_declared_sizes_past_the_limits_are_refused(tmp_path):
    with h5py.File(save_mat(tmp_path / "big.mat", {"Y": Y}, "7.3"), "a") as file:
        file.create_dataset("X", (10**6, 10**6), "f8", chunks=(8, 8))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    (tmp_path / "wide.svm").write_text("0 2000000000:1\n")
    (tmp_path / "counted.svm").write_text("1000000 10 1000000\n0 1:1\n")
    for name in ["big.mat", "big.npz", "wide.svm", "counted.svm"]:
        with pytest.raises(InputError, match="The limits are"):
            load(tmp_path / name)


def test_reading_matlab_needs_only_scipy(tmp_path):
    path = save_mat(tmp_path / "set.mat", {"X": A, "Y": Y})
    heavy = {"jax", "pandas", "pyarrow", "duckdb", "h5py", "arff", "pooch", "sklearn"}
    code = f"import sys, mvml_jax; mvml_jax.load({str(path)!r}); print({heavy} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_fold_files(tmp_path, version):
    data, order = Dataset.from_arrays([A, B], Y), RANDOM.permutation(12)
    masks = {"folds_data": cell(np.eye(12, 2), np.ones((12, 2))), "folds_label": cell(Y, 1 - Y)}
    path = save_mat(
        tmp_path / "f.mat", {"folds_sample_index": cell(order[None] + 1, order[None] + 1), **masks}, version
    )
    first, second = read_folds(str(path), data)
    assert_array_equal(first.order, order)
    assert_array_equal(first.present, np.eye(12, 2))
    assert_array_equal(second.known, 1 - Y)
    with pytest.raises(InputError, match="made for this data"):
        read_folds(str(path), Dataset.from_arrays(A, Y))


def test_npz_keeps_every_field(tmp_path):
    data = Dataset.from_arrays(
        [sp.csr_array(A), np.where(np.arange(12)[:, None] == 2, np.nan, B)],
        np.where(np.eye(12, 4), np.nan, Y),
        view_names=["words", "x/y"],
        label_names=list("abcé"),
        feature_names=(tuple("vwxyz"), tuple("pqr")),
        candidates=True,
        truth=Y,
        trusted=np.arange(12) < 2,
        groups=np.arange(12) // 2,
        ids=[f"{row:03}" for row in range(12)],
        parts=["train", "test"] * 6,
    )
    mvml_jax.save(data, tmp_path / "set.npz")
    again = load(tmp_path / "set.npz")
    assert again.fingerprint() == data.fingerprint() and sp.issparse(again.views[0]) and not again.notes
    for field in ["view_names", "label_names", "feature_names"]:
        assert getattr(again, field) == getattr(data, field)
    assert_array_equal(again.ids, data.ids)


def test_npz_by_hand_and_never_with_pickles(tmp_path):
    np.savez(tmp_path / "plain.npz", X=B, Y=Y)
    assert_array_equal(load(tmp_path / "plain.npz").views[0], B)
    np.savez(tmp_path / "objects.npz", X=cell(A, B), Y=Y)
    with pytest.raises(InputError, match="pickled"):
        load(tmp_path / "objects.npz")


ARFF_HEADER = """% a comment
@RELATION 'toy: -C -2'
@attribute\tname string
@attribute 'the size' numeric
@attribute colour {red,'dark blue'}
@attribute first {0,1}
@attribute second {1,0}
@data
"""
ARFF_ROWS = {
    "dense": "a,1.5,red,1,0\nb,?,'dark blue',?,1\nc,0,?,0,1\n",
    "sparse": "{0 a,1 1.5,3 1,4 0}\n{0 b,1 ?,2 'dark blue',3 ?}\n{0 c,2 ?}\n",
}


@pytest.mark.parametrize("form", ARFF_ROWS)
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress)])
def test_arff(tmp_path, form, suffix, pack):
    path = tmp_path / f"toy-train.arff{suffix}"
    path.write_bytes(pack((ARFF_HEADER + ARFF_ROWS[form]).encode()))
    data = load(path, id="name")
    assert_array_equal(matrices(data)[0], [[1.5, 1, 0], [np.nan, 0, 1], [0, np.nan, np.nan]])
    assert_array_equal(np.where(data.known, data.labels, np.nan), [[1, 0], [np.nan, 1], [0, 1]])
    assert sp.issparse(data.views[0]) == (form == "sparse") and data.ids.tolist() == ["a", "b", "c"]
    (tmp_path / "toy.xml").write_text('<labels xmlns="urn:mulan"><label name="first"/></labels>')
    assert load(path, id="name").label_names == ("first",)


def test_arff_errors_name_the_line(tmp_path):
    (tmp_path / "toy.arff").write_text(ARFF_HEADER + "a,1,red,1,0\nb,2,green,1,0\n")
    with pytest.raises(InputError, match=r"green.*line 10"):
        load(tmp_path / "toy.arff", id="name")


@pytest.mark.parametrize("zero_based", [True, False])
def test_svmlight_keeps_empty_rows_and_the_models_numbering(tmp_path, zero_based):
    features, labels = A * (RANDOM.random(A.shape) < 0.6).astype(float), Y.copy()
    features[3] = labels[3] = labels[4] = 0
    dump = functools.partial(dump_svmlight_file, multilabel=True, zero_based=zero_based)
    dump(features, labels, str(tmp_path / "set.svm"))
    data = load(tmp_path / "set.svm")
    assert_array_equal(data.views[0].toarray(), features)
    assert_array_equal(data.labels, labels)
    assert_array_equal(load(tmp_path / "set.svm", unlisted="unknown").known, labels)
    middle = features * [0, 1, 1, 1, 0]
    dump(middle, labels, str(tmp_path / "new.svm"))
    assert_array_equal(load(tmp_path / "new.svm", layout=data.layout).views[0].toarray(), middle)


def test_named_sets_are_fetched_once_and_checked(tmp_path, monkeypatch):
    served = tmp_path / "site" / "owner" / "repo" / "abc" / "a set.mat"
    served.parent.mkdir(parents=True)
    checksum = hashlib.sha256(save_mat(served, {"X": B, "Y": Y}).read_bytes()).hexdigest()
    good = named.PublicSet(named.Repository("owner/repo", "abc", "MIT"), served.name, checksum)
    monkeypatch.setattr(named, "SETS", {"toy": good, "changed": dataclasses.replace(good, sha256="0" * 64)})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("MVML_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MVML_DATA_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        data = load("toy")
        with pytest.raises(InputError, match="checksum"):
            load("changed")
        server.shutdown()
    assert_array_equal(data.labels, Y)
    assert "owner/repo" in data.notes[0] and "MIT" in data.notes[0]
    assert load("Toy").fingerprint() == data.fingerprint()
    with pytest.raises(InputError, match=r"a%20set\.mat.*save it as .*cache/changed\.mat"):
        load("changed")


@pytest.mark.parametrize(
    ("file", "rows", "widths", "labels"),
    [
        ("multiview/corel5k_four_view.mat", 4999, [100, 1000, 4096, 4096], 260),
        ("multiview/emotions.mat", 593, [8, 64], 6),
        ("partial/YeastCC.mat", 6139, [6139], 50),
        ("partial/mirflickr5k.mat", 5000, [100], 7),
        ("multilabel/Computers.mat", 5000, [681], 33),
        ("formats/corel5k_sparse_v73.mat", 5000, [499], 374),
        ("formats/medical.arff", 978, [1449], 45),
        ("formats/flags.arff", 194, [43], 7),
        ("formats/delicious-test.arff", 3185, [500], 983),
        ("formats/Music_missing_classes.arff", 592, [71], 6),
    ],
)
def test_public_files(public_data, file, rows, widths, labels):
    data = load(public_data / file)
    assert (len(data), [view.shape[1] for view in data.views], len(data.label_names)) == (rows, widths, labels)
    assert data.candidates == file.startswith("partial") and data.known.any() == ("missing" not in file)


def test_public_files_agree_across_formats(public_data):
    matlab, arff = load(public_data / "multilabel/enron.mat"), load(public_data / "formats/Enron.arff.bz2")
    assert_array_equal(np.sort(arff.views[0].sum(axis=1)), np.sort(matlab.views[0].sum(axis=1)))
    assert_array_equal(np.sort(arff.labels.sum(axis=0)), np.sort(matlab.labels.sum(axis=0)))
    assert load(public_data / "formats/medical.arff").label_names[0].startswith("Class-")


def test_the_fields_own_fold_file(public_data):
    data = Dataset.from_arrays([np.ones((9963, 1))] * 6, np.zeros((9963, 20)))
    folds = read_folds(str(next(public_data.glob("formats/pascal07*.mat"))), data)
    assert len(folds) == 30 and all(fold.present.any(axis=1).all() for fold in folds)
    assert folds[0].present.mean() == pytest.approx(0.5, abs=0.01)
    assert folds[0].known[folds[0].order[:6975]].mean() == pytest.approx(0.5, abs=0.01)


def test_named_checksums_are_those_of_the_public_files(public_data):
    files = {path.stem.lower(): path for path in public_data.glob("*/*.mat")}
    for name, public in named.SETS.items():
        assert hashlib.sha256(files[name].read_bytes()).hexdigest() == public.sha256
