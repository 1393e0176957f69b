"""The two text formats of matrices."""

import bz2
import functools
import gzip

import numpy as np
import pytest
import scipy.io.arff
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from mvml_jax import InputError, load
from mvml_jax.data.readers.matrices import words
from mvml_jax.data.readers.matrices.arff_files import read_arff
from mvml_jax.data.readers.options import Options
from mvml_jax.data.views import dense

RANDOM = np.random.default_rng(0)
A, Y = RANDOM.integers(1, 250, (12, 5)), (RANDOM.random((12, 4)) < 0.4).astype(float)
PLAIN = """@relation 't: -C 2'
@attribute a {0,1}
@attribute b {0,1}
@attribute x numeric
@attribute y numeric
@data
1,0,0.5,1.5
0,1,2.5,?
"""


@pytest.fixture(autouse=True, params=[7, 2**20])
def block_size(request, monkeypatch):
    monkeypatch.setattr(words, "_BLOCK_LETTERS", request.param)


def written(folder, text, name="set.arff"):
    (folder / name).write_bytes(text.encode())
    return folder / name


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
    assert_array_equal(dense(data.views[0], slice(None)), [[1.5, 1, 0], [np.nan, 0, 1], [0, np.nan, np.nan]])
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


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (",", "\t"),
        (",", " , "),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " % it's {a} remark\n\n"),
        ("1.5\n", "1.5,\n"),
        ("1.5\n", "1.5%checked\n"),
        ("1.5\n", "+15e-1,{1}\n"),
        ("?\n", ""),
        ("0.5", "'0.5'"),
        ("0,1,2.5,?", "{3 ?, 1 1, 2 2.5}"),
        ("1,0,0.5,1.5", "{0 1,2 0.5,3 1.5}, {1}"),
        ("x numeric", "x INTEGER"),
        ("x numeric", "x integer [0,9]"),
        ("x numeric", "x real[0,9]"),
        ("a {0,1}", "a{'0',\n '1'}"),
        ("@relation", "\ufeff%@data\n@RELATION"),
        ("'t: -C 2'", "'t-weka.filters.Foo-C 1: -C 2'"),
        ("'t: -C 2'", "'t -C 1:-C 2-weka.filters.Foo-C 3'"),
        ("'t: -C 2'", "t -C 2"),
    ],
)
def test_arff_as_people_write_it(tmp_path, old, new):
    data = load(written(tmp_path, PLAIN.replace(old, new)))
    assert_array_equal(dense(data.views[0], slice(None)), [[0.5, 1.5], [2.5, np.nan]])
    assert_array_equal(data.labels, [[1, 0], [0, 1]])
    assert data.label_names == ("a", "b") and data.weights is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.5", "2,5", "5 values in line 8, for 4"),
        (",2.5,?", "", "2 values in line 8"),
        ("2.5", "two", "'two' in line 8: it is not a number"),
        ("0,1,2.5", "0,0.5,2.5", "'0.5' in line 8"),
        ("2.5", "'2.5", "line 8: its quote is not closed"),
        ("0,1,2.5,?", "{1 1,2 2", "line 8: a sparse row"),
        ("0,1,2.5,?", "{4 1}", "line 8: indices run from 0 to 3"),
        ("0,1,2.5,?", "{2 1,3 1,2 5}", "line 8: the row has this index twice"),
        ("x numeric", "x relational", "'relational' in line 4"),
        ("b {0,1}", "b {0,1", "'b' in line 3"),
        ("@attribute y", "@attribute x", "several columns named x"),
        ("@data", "", "no line @data"),
        ("'t: -C 2'", "t-weka.filters.Foo-C 1", "which attributes are labels"),
    ],
)
def test_arff_faults_are_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        load(written(tmp_path, PLAIN.replace(old, new)))


def test_arff_keeps_the_sign_of_zero_which_a_stored_studys_hash_holds(tmp_path):
    assert np.signbit(load(written(tmp_path, PLAIN.replace("0.5", "-0.000"))).views[0][0, 0])


def test_arff_weights_weigh_the_rows(tmp_path):
    data = load(written(tmp_path, PLAIN.replace("1.5\n", "1.5,{3}\n")))
    assert data.weights.tolist() == [3, 1] and data.feature_names == (("x", "y"),)


def test_arff_quotes_escapes_and_dates(tmp_path):
    text = r"""@relation t
    @attribute 'baker\'s yeast' {10%,"a, {b}",'?'} % a long remark
    @attribute note string
    @attribute day date "dd MMM yyyy 'at' HH:mm"
    @attribute moment date
    @data
    10%,'50% "off"\n\u00e9\\',"02 Jan 2020 at 13:05",2001-04-03T12:12:12
    '?',it's,?,?
    "a, {b}",'',?,?
    ?,?,?,?"""
    table, _ = read_arff(written(tmp_path, text), Options())
    assert table.column("baker's yeast").to_pylist() == ["10%", "?", "a, {b}", None]
    assert table.column("note").to_pylist() == ['50% "off"\né\\', "it's", "", None]
    first_dates = [str(table.column(name)[0].as_py()) for name in ("day", "moment")]
    assert first_dates == ["2020-01-02 13:05:00", "2001-04-03 12:12:12"] and table.column("day").null_count == 3


def test_arff_agrees_with_scipy(tmp_path):
    colours = RANDOM.choice(["red", "green", "blue"], 40)
    rows = "".join(f"{x!r},{colour}\n" for x, colour in zip(RANDOM.normal(size=40).tolist(), colours, strict=True))
    path = written(tmp_path, f"@relation t\n@attribute x real\n@attribute c {{blue,red,green}}\n@data\n{rows}")
    table, expected = read_arff(path, Options())[0], scipy.io.arff.loadarff(path)[0]
    assert_array_equal(table.column("x"), expected["x"])
    assert table.column("c").to_pylist() == expected["c"].astype(str).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "3,7 1:0.5 2:1\n7 1:1.5\n",
        "3, 7 1:0.5 2:1\r\n7\t1:1.5",
        "# made by hand\n+3 7.0 qid:4 2:1 1:.5 # 9:9\n\n7, 1:+1.5 \n",
        "\ufeff3,7,3 1:5e-1 2:1\n7 1:1.5\n\n",
    ],
)
def test_svmlight_as_people_write_it(tmp_path, text):
    data = load(written(tmp_path, text, "set.svm"))
    assert_array_equal(data.views[0].toarray(), [[0.5, 1], [1.5, 0]])
    assert data.label_names == ("3", "7") and data.labels.tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize(
    "line", ["1 1:0,5", "1 1:", "1 :2", ":2", "1 1:2:3", "1 1: 2", "1.5 1:1", "cat 1:1", "1 -1:1", "1 1:x", "1 2:1 2:1"]
)
def test_svmlight_faults_name_the_line(tmp_path, line):
    with pytest.raises(InputError, match="in line 2"):
        load(written(tmp_path, f"0 1:1\n{line}\n0 1:1\n", "set.svm"))


def test_svmlight_counts_are_honoured(tmp_path):
    data = load(written(tmp_path, "2 5 3\n0 1:1\n \n", "set.svm"))
    assert data.views[0].toarray().tolist() == [[0, 1, 0, 0, 0], [0] * 5] and data.label_names == ("0", "1", "2")
    with pytest.raises(InputError, match="first line says 3"):
        load(written(tmp_path, "3 5 3\n0 1:1\n", "set.svm"))


def test_sparse_arff_with_too_many_labels_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("mvml_jax.data.readers.limits._ALWAYS_FITS", 0)
    monkeypatch.setattr("mvml_jax.data.readers.limits.free_memory", lambda: 39_000)
    header = "".join(f"@attribute a{at} {{0,1}}\n" for at in range(51))
    with pytest.raises(InputError, match="label matrix needs about"):
        load(written(tmp_path, f"@relation 't: -C 50'\n{header}@data\n" + "{1 1}\n" * 50))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(words, "MAX_LINE", 100)
    for name in ["set.svm", "set.arff"]:
        with pytest.raises(InputError, match="a line of more than 100"):
            load(written(tmp_path, "0" * 2**21, name))
