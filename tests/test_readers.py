"""MATLAB and NumPy files, fold files, limits, and public sets by name."""

import dataclasses
import functools
import gzip
import hashlib
import http.server
import io
import struct
import subprocess
import sys
import threading
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import mvml_jax
from mvml_jax import Dataset, InputError, load
from mvml_jax.data.fold_file import read_folds
from mvml_jax.data.raw import RawView, views_of
from mvml_jax.data.readers import limits, named, streams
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


@pytest.mark.parametrize(
    "suffix", ["mat", "npz", "npy", "zip", "mat.gz", "arff", "arff.gz", "svm", "parquet", "csv", "xlsx"]
)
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
    heavy = {"jax", "pandas", "pyarrow", "duckdb", "h5py", "pooch", "sklearn"}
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


def test_a_data_file_of_version_1_opens():
    data = load(Path(__file__).parent / "fixtures" / "data_v1.npz")
    assert data.fingerprint() == "607cdc9233e33eaeb3f4d8d415848a793e75d7c733506da43687535c776babf3"
    assert_array_equal(data.views[0].toarray(), 2 * np.eye(6, 4))
    assert (data.view_names, data.label_names, data.ids[1]) == (("words", "sizes"), ("a", "é"), "001")
    assert data.feature_names == (tuple("wxyz"), ("p", "q"))


def test_npz_keeps_raw_views_weights_unknown_truth_and_large_offsets(tmp_path):
    texts = [None, "țară\0", *(f"text {row}" for row in range(10))]
    views = views_of("title", texts, "text", "some/model") | {"time": 1.7e9 + np.arange(12.0)[:, None]}
    truth = np.where(np.eye(12, 4), np.nan, Y)
    data = Dataset.from_arrays([*views.values()], Y, view_names=[*views], truth=truth, weights=np.arange(12))
    mvml_jax.save(data, tmp_path / "set.npz")
    again = load(tmp_path / "set.npz")
    assert again.fingerprint() == data.fingerprint() and again.layout.views == data.layout.views
    assert again.views[1].values.tolist() == texts and again.views[1].encoder == "some/model"
    assert_array_equal(again.weights, np.arange(12))
    assert_array_equal(again.truth_known, 1 - np.eye(12, 4))
    with pytest.raises(InputError, match="holds no code"):
        mvml_jax.save(Dataset.from_arrays([RawView.of(texts, "text", len)], Y), tmp_path / "set.npz")


def test_numpys_samples_are_rows_where_the_shapes_allow_both(tmp_path):
    mvml_jax.save(Dataset.from_arrays(A.T, np.eye(5, 12)), tmp_path / "set.npz")
    assert_array_equal(load(tmp_path / "set.npz").views[0], A.T)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "by hand"])
def test_scipys_sparse_files(tmp_path, layout):
    matrix = sp.csr_array(np.triu(A))
    if layout == "by hand":
        np.savez(tmp_path / "x.npz", data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, shape=A.shape)
    else:
        sp.save_npz(tmp_path / "x.npz", matrix.asformat(layout))
    assert_array_equal(load(tmp_path / "x.npz").views[0].toarray(), np.triu(A))


def test_a_sparse_matrix_with_indices_outside_it_is_refused(tmp_path):
    np.savez(tmp_path / "x.npz", data=[1.0], indices=[99], indptr=[0, 1], shape=(1, 2), format="csr")
    with pytest.raises(InputError, match=r"x\.npz"):
        load(tmp_path / "x.npz")


def test_matrices_in_several_files_are_joined_by_position(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("b.npy", B.astype(">f4"))
    np.save("y.npy", Y)
    np.save("groups.npy", [np.nan, np.nan, *[1] * 10])
    sp.save_npz("a.npz", sp.csr_array(A))
    sp.save_npz("y.npz", sp.csr_array(Y))
    save_mat("data.mat", {"data": cell(A, B), "target": 1 - Y})
    save_mat("y.mat", {"target": Y.T, "label_names": np.array(list("pqrs"), object)})
    Path("b.npy.gz").write_bytes(gzip.compress(Path("b.npy").read_bytes()))
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.write("data.mat", "set/data.mat")
        archive.writestr("__MACOSX/set/._data.mat", "")
    for source, options in [
        ("data.mat", {"labels": "y.mat"}),
        ("data.zip", {"labels": "y.npy"}),
        ("a.npz", {"views": {"b": "b.npy.gz"}, "labels": "y.npz"}),
        (None, {"views": {"a": "a.npz", "b": "b.npy"}, "labels": "y.npy"}),
    ]:
        data = load(source, **options)
        for read in (data, load(source, layout=data.layout, **options)):
            for view, written in zip(matrices(read), [A, B], strict=True):
                assert_array_equal(view, written)
        assert_array_equal(data.labels, Y)
    assert load("b.npy", labels="y.mat").label_names == tuple("pqrs")
    assert len(set(load("b.npy", groups="groups.npy").groups)) == 3
    np.save("short.npy", Y[:7])
    with pytest.raises(InputError, match=r"short\.npy is 7 x 4"):
        load("b.npy", labels="short.npy")
    np.savez("x.npz", X=B, ids=np.arange(12))
    np.savez("turned.npz", Y=Y, ids=np.arange(12)[::-1])
    with pytest.raises(InputError, match="sort them alike"):
        load("x.npz", labels="turned.npz")


def test_unused_variables_block_nothing(tmp_path):
    structs = np.zeros(2, [("a", float)])
    save_mat(tmp_path / "five.mat", {"X": B, "opts": {}, "many": structs, "z": 1j * B, "in": {"Y": Y, "more": {}}})
    with h5py.File(save_mat(tmp_path / "seven.mat", {"X": B}, "7.3"), "a") as file:
        file.create_group("in")["Y"] = Y.T
        file.create_dataset("many", (10**6, 10**6), "f8", chunks=(8, 8))
    np.savez(tmp_path / "set.npz", X=B, many=cell(A), label_names=cell(*"abcd"), **{"in.Y": Y})
    for name in ["five.mat", "seven.mat", "set.npz"]:
        data = load(tmp_path / name, labels="in.Y")
        assert_array_equal(data.views[0], B)
        assert_array_equal(data.labels, Y)
        with pytest.raises(InputError, match="many in"):
            load(tmp_path / name, groups="many")


def test_a_matlab_table_blocks_nothing_and_is_named_when_asked_for(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    # An object has the class 17, three texts, and a matrix of references in place of a shape and values.
    references = save_mat(tmp_path / "set.mat", {"r": np.ones((6, 1), np.uint32)}).read_bytes()[128:]
    texts = b"".join(element(1, text) for text in (b"notes", b"MCOS", b"table"))
    table = element(14, element(6, struct.pack("<II", 17, 0)) + texts + references)
    path = save_mat(tmp_path / "set.mat", {"X": B, "Y": Y})
    path.write_bytes(path.read_bytes() + table)
    assert_array_equal(load(path).labels, Y)
    with pytest.raises(InputError, match=r"notes in .* table2array"):
        load(path, features="notes")


def test_fold_files_with_view_masks_alone_or_written_from_python(tmp_path):
    data, mask, order = Dataset.from_arrays([A, B], Y), 1 - np.eye(12, 2), RANDOM.permutation(12)
    [_, fold] = read_folds(str(save_mat(tmp_path / "f.mat", {"folds": cell(mask, mask.T)})), data)
    assert fold.order is None and fold.known.all()
    assert_array_equal(fold.present, mask)
    [fold] = read_folds(str(save_mat(tmp_path / "f.mat", {"folds_sample_index": cell(order)})), data)
    assert fold.present.all()
    assert_array_equal(fold.order, order)
    for variables, message in [({"X": A}, "A fold file holds"), ({"folds": cell(2 * mask)}, "holds 2")]:
        with pytest.raises(InputError, match=message):
            read_folds(str(save_mat(tmp_path / "f.mat", variables)), data)


def test_what_would_not_fit_in_memory_is_refused_before_it_is_unpacked(tmp_path, monkeypatch):
    for module in (limits, streams):
        monkeypatch.setattr(module, "free_memory", lambda: 10**8)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 500)})
    (tmp_path / "x.npy").write_bytes(header.getvalue())
    # A cell's own header does not show the size of its matrices. That of its compressed element does.
    plain = save_mat(tmp_path / "x.mat", {"X": cell(A)}).read_bytes()
    element = zlib.compress(plain[128:132] + struct.pack("<I", 10**9) + plain[136:])
    (tmp_path / "x.mat").write_bytes(plain[:128] + struct.pack("<II", 15, len(element)) + element)
    (tmp_path / "x.svm.gz").write_bytes(gzip.compress((b"#" * 1023 + b"\n") * 1024) * 500)
    (tmp_path / "tags.svm").write_text("".join(f"{row} 1:1\n" for row in range(5000)))
    for name in ["x.npy", "x.mat", "x.svm.gz", "tags.svm"]:
        with pytest.raises(InputError, match="memory"):
            load(tmp_path / name)


def test_a_zip_file_must_hold_one_data_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for name in ["README.txt", "train.arff", "test.arff"]:
            archive.writestr(name, "")
    with pytest.raises(InputError, match=r"holds train\.arff, test\.arff\. Unpack"):
        load(tmp_path / "two.zip")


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
