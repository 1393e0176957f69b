"""Each format that a table comes in, the ways to list labels, and the limits."""

import gzip
import json
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from pyarrow import parquet

from mvml_jax import InputError, load
from mvml_jax.data.readers import limits, streams
from mvml_jax.data.readers.tables.delimited import read_cells
from mvml_jax.data.views import dense

NAN = np.nan
FRAME = pd.DataFrame(
    {
        "id": ["007", "07", "7", "8"],
        "weight": [2.208, 215, NAN, 1.378],
        "site": ["north", "south", None, "north"],
        "cat": [1, 0, 1, NAN],
        "dog": [False, True, True, False],
    }
)
FEATURES = np.float32([[2.208, 1, 0], [215, 0, 1], [NAN] * 3, [1.378, 1, 0]])
OPTIONS = {"id": "id", "labels": "cat,dog"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="t.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def given(data):
    return np.where(data.known, data.labels, NAN)


def parts(path):
    for number, rows in [(2, FRAME[:2]), (10, FRAME[2:])]:
        Path(path).mkdir(exist_ok=True)
        rows.to_parquet(f"{path}/part-{number}.parquet")
    Path(path, "_SUCCESS").touch()


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner/t.jsonl", FRAME.to_json(orient="records", lines=True))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.xlsx", lambda path: FRAME.to_excel(path, index=False)),
        ("t.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1)),
        ("t.feather", FRAME.to_feather),
        ("t.jsonl.gz", lambda path: FRAME.to_json(path, orient="records", lines=True)),
        ("t.json", lambda path: FRAME.to_json(path, orient="records", indent=2)),
        ("t.json", FRAME.to_json),
        ("t.parquet", lambda path: FRAME.assign(batch=[2, 1, 2, 1]).set_index(["batch", "id"]).to_parquet(path)),
        ("parts [2024]", parts),
        ("t.zip", zipped),
    ],
)
def test_every_format_gives_the_same_data(name, write):
    write(name)
    data = load(name, **OPTIONS)
    assert_array_equal(data.views[0], FEATURES)
    assert_array_equal(given(data), FRAME[["cat", "dog"]].to_numpy(float))
    assert data.ids.tolist() == FRAME["id"].tolist()


@pytest.mark.parametrize("orient", ["split", "table"])
def test_other_json_layouts_of_pandas_are_named(orient):
    FRAME.to_json("t.json", orient=orient)
    with pytest.raises(InputError, match='orient="records"'):
        load("t.json", **OPTIONS)


def test_sheets_partitions_and_inner_objects():
    with pd.ExcelWriter("t.xlsx") as book:
        FRAME[:2].to_excel(book, sheet_name="old", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
    with pytest.raises(InputError, match=r"old, new.*--sheet"):
        load("t.xlsx", **OPTIONS)
    assert [len(load("t.xlsx", sheet=sheet, **OPTIONS)) for sheet in ("new", "1")] == [4, 2]
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"Read me": ["Counts of May"]}).to_excel(book, sheet_name="about", index=False)
        FRAME.to_excel(book, sheet_name="new", index=False)
    assert_array_equal(load("t.xlsx", **OPTIONS).views[0], FEATURES)
    FRAME.dropna().to_parquet("by_site", partition_cols=["site"])
    assert_array_equal(load("by_site", **OPTIONS).views[0], FEATURES[:2])
    FRAME[["id"]].to_parquet("by_site/other.parquet")
    with pytest.raises(InputError, match="differ in the columns"):
        load("by_site", **OPTIONS)
    rows = [{"m": {"a": 0.5}, "y": 1}, {"m": {"a": 1}, "b": "n/a", "y": 0}, {"b": 2.5, "y": None}]
    data = load(saved("\n".join(map(json.dumps, rows)), "t.jsonl"), labels="y")
    assert data.feature_names == (("m.a", "b"),)
    assert_array_equal(data.views[0], [[0.5, NAN], [1, NAN], [NAN, 2.5]])


@pytest.mark.parametrize("name", ["m.npy", "m.npz"])
def test_a_matrix_is_a_view_beside_a_table(name):
    matrix = np.arange(12.0).reshape(4, 3)
    np.save(name, matrix) if name == "m.npy" else sp.save_npz(name, sp.csr_array(matrix))
    FRAME[["id", "weight", "site"]].to_parquet("t.parquet")
    labels = saved("id,cat\n9,1\n8,0\n007,1\n")
    data = load("t.parquet", views={"m": name}, labels=labels, id="id")
    assert data.view_names == ("t", "m") and data.present[:, 1].tolist() == [True] * 4 + [False]
    assert_array_equal(dense(data.views[1], np.arange(4)), matrix)
    new = load("t.parquet", views={"m": name}, layout=data.layout)
    assert_array_equal(np.hstack([dense(view, slice(None)) for view in new.views]), np.hstack([FEATURES, matrix]))
    assert not load("t.parquet", layout=data.layout).present[:, 1].any()
    with pytest.raises(InputError, match=r"has 4 rows, and t\.csv has 3"):
        load(name, labels=labels, id="id")
    np.save("y.npy", np.eye(4)[:, :2])
    assert_array_equal(load("t.parquet", labels="y.npy", id="id").labels, np.eye(4)[:, :2])


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["('b', 'a')", "()", "('a',)"], "ab"),
        (["{'b', 'a'}", "set()", "{'a'}"], "ab"),
        (["['a' 'b']", "[]", "['a']"], "ab"),
        (['["x, y", "it\'s"]', None, '["it\'s"]'], ["it's", "x, y"]),
        (["[np.str_('a'), np.str_('b')]", "[]", "[a]"], "ab"),
        (["null;Na", "NA", "Na"], ["Na", "null"]),
        (["[ 2 10]", "[]", "[2]"], ["2", "10"]),
        (["[1, 1]", "[0, 0]", "[1, 0]"], ["tags[0]", "tags[1]"]),
        ([[1, 1], [0, 0], [1, 0]], ["tags[0]", "tags[1]"]),
        ([[True, True], [False, False], [True, False]], ["tags[0]", "tags[1]"]),
        ([[0, 1], [], [0]], "01"),
    ],
)
def test_the_ways_to_list_labels(cells, names):
    pd.DataFrame({"x": [0.5, 1.5, 2.5], "tags": cells}).to_parquet("t.parquet")
    data = load("t.parquet", labels="tags", unlisted="negative")
    assert data.label_names == tuple(names)
    assert_array_equal(given(data), [[1, 1], [0, 0], [1, 0]])


def test_a_line_for_each_tag_gives_a_row_for_each_id():
    expected, options = [[1, 1], [0, 1]], {"id": "id", "unlisted": "negative"}
    features, long = saved("id,x\nq,1.5\np,0.5\nr,2\n", "x.csv"), saved("id,tag\np,a\nq,b\np,b\n")
    data = load(views={"x": features}, labels=long, **options)
    assert_array_equal(np.hstack([data.views[0], given(data)]), [[0.5, 1, 1], [1.5, 0, 1], [2, NAN, NAN]])
    assert_array_equal(load(saved("id,x,t\np,0.5,a\nq,1.5,b\np,0.5,b\n"), labels="t", **options).labels, expected)
    assert len(load(saved("id,x,t\np,0.5,a\nq,1.5,b\np,0.7,b\n"), labels="t", **options)) == 3


def test_a_stray_quotation_mark_loses_no_row():
    notes = ["x", '"so it begins', "x", "x", 'he said "no" twice', "x"]
    text = "f\tnote\ty\n" + "".join(f"{at}.5\t{note}\t{at % 2}\n" for at, note in enumerate(notes))
    assert load(saved(text, "t.tsv"), labels="y", text="note").views[1].values.tolist() == notes
    with pytest.raises(InputError, match=r"quotation mark.*so it begins"):
        load(saved(text.replace("\t", ",")), labels="y", text="note")
    poems = ["one,\ntwo", 'a "b"\n\nc, d, e', "a, b\nc, d\ne, f\ng, h"]
    for delimiter in ",\t":
        pd.DataFrame({"y": [0, 1, 0], "note": poems}).to_csv("t.csv", sep=delimiter, index=False)
        assert load("t.csv", labels="y", text="note").views[0].values.tolist() == poems


@pytest.mark.parametrize("text", ["a,b\n0.5,1\n", "a;b\n0,5;1\n", "a\tb\r\n0.5\t1", "\ufeffa  b\n 0.5 1\n"])
def test_plain_cells_in_any_dialect(text):
    assert read_cells(Path(saved(text))).tolist() == [["a", "b"], ["0.5", "1"]]


def test_ids_that_nearly_match_stop_the_join():
    files = {"views": {"v": saved("k,b\n1,0.5\n2.0,1.5\n10,2.5\n", "v.csv")}, "labels": "y", "id": "k"}
    path = saved("k,y\n02,1\n01,0\n10,1\n")
    with pytest.raises(InputError, match=r"'01'.*'1'.*--match_ids=loose"):
        load(path, **files)
    loose = load(path, match_ids="loose", **files)
    assert loose.ids.tolist() == ["02", "01", "10"] and loose.views[0].ravel().tolist() == [1.5, 0.5, 2.5]
    assert len(load(path, match_ids="exact", **files)) == 5


def test_blank_groups_weights_and_unknown_truth():
    text = "x,y_a,y_b,t_b,t_a,g,w\n0.5,1,0,,1,,2\n1.5,0,1,1,0,k,0\n2.5,1,1,0,1,,0.5\n3.5,0,0,0,,k,1\n"
    options = {"labels": "y_*", "truth": "t_*", "groups": "g"}
    data = load(saved(text), weights="w", **options)
    assert data.groups.tolist() == [1, 0, 2, 0] and data.weights.tolist() == [2, 0, 0.5, 1]
    assert_array_equal(np.where(data.truth_known, data.truth, NAN), [[1, NAN], [0, 1], [1, 0], [NAN, 0]])
    assert data.feature_names == (("x",),) and data.fingerprint() != load("t.csv", ignore="w", **options).fingerprint()
    for weight in ("-1", "", "inf"):
        with pytest.raises(InputError, match=r"gives the weights.*row 3"):
            load(saved(text.replace(",,0.5", f",,{weight}")), weights="w", **options)


def test_what_does_not_fit_in_memory_is_refused_first(monkeypatch):
    for module in (limits, streams):
        monkeypatch.setattr(module, "free_memory", lambda: 50_000_000)
    with pytest.raises(InputError, match=r"3,000 different tags.*memory"):
        load(saved("x,t\n" + "".join(f"0.5,t{at}\n" for at in range(3000))), labels="t", unlisted="negative")
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,y\n" + b"0.5,1\n" * 5_000_000, 1))
    pd.DataFrame({"x": np.zeros(2_000_000), "y": 0}).to_parquet("t.parquet")
    for name in ("t.csv.gz", "t.parquet"):
        with pytest.raises(InputError, match="memory"):
            load(name, labels="y")


def test_a_folder_gives_each_of_its_rows_once():
    Path("t").mkdir(), Path("elsewhere").mkdir()
    FRAME[:1].to_parquet("t/0.parquet")
    FRAME[1:].set_axis([1, 5, 6]).to_parquet("elsewhere/1.parquet")
    Path("t/more").symlink_to("../elsewhere")
    assert_array_equal(load("t", **OPTIONS).views[0], FEATURES)
    Path("t/_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        load("t", **OPTIONS)


def test_the_types_that_databases_export():
    ids = [uuid.UUID(int=2**127 + at) for at in range(4)]
    columns = {
        "photo": [b"\xff\xd8"] * 4,
        "id": pa.array([own.bytes for own in ids], pa.uuid()),
        "site": [NAN, NAN, 1, 1],
        "x": [0.5, 1.5, 2.5, 3.5],
        "cat": pa.array([0, 1, 1, 0]).cast(pa.decimal128(38, 10)),
        "scored": [[{"name": "cat", "score": 0.5}]] * 4,
    }
    parquet.write_table(pa.table(columns), "t.parquet")
    data = load("t.parquet", id="id", groups="site", labels="cat", ignore="photo,scored")
    assert data.ids.tolist() == [*map(str, ids)] and sorted(np.bincount(data.groups)) == [1, 1, 2]
    assert_array_equal(given(data), [[0], [1], [1], [0]])
    assert len(load("t.parquet", labels="cat", ignore="photo,id,scored")) == 4
    with pytest.raises(InputError, match="--ignore=photo"):
        load("t.parquet", id="id", labels="cat", ignore="scored")
    with pytest.raises(InputError, match="not tags"):
        load("t.parquet", id="id", labels="scored", unlisted="negative", ignore="photo")


def test_a_placeholder_inside_an_inner_object_is_an_empty_cell():
    rows = [{"m": {"a": 0.5, "b": "n/a"}, "y": 1}, {"m": None, "y": 0}, {"m": {"a": 1, "b": 2.5}, "y": 0}]
    data = load(saved("\n".join(map(json.dumps, rows)), "t.jsonl"), labels="y")
    assert_array_equal(data.views[0], [[0.5, NAN], [NAN, NAN], [1, 2.5]])


@pytest.mark.parametrize("order", [1, -1])
def test_long_codes_are_the_same_categories_as_text_and_as_real_numbers(order):
    frame = pd.DataFrame({"code": [12345678901, 12345678902], "y": [0, 1]})
    frame.to_csv("t.csv", index=False), frame.to_excel("t.xlsx", index=False)
    fitted, new = ["t.csv", "t.xlsx"][::order]
    assert_array_equal(load(new, layout=load(fitted, labels="y", categorical="code").layout).views[0], np.eye(2))


def test_rows_whose_id_is_na_are_not_joined_with_each_other():
    files = {"source": saved("id,x\nNA,0.5\nb,1.5\nNA,2.5\n"), "labels": saved("id,y\nNA,1\nb,0\n", "y.csv")}
    with pytest.raises(InputError, match=r"t\.csv has 2 rows with the id 'NA'"):
        load(**files, id="id")
    assert_array_equal(load(**files, id="id", match_ids="exact").labels, [[1], [0], [1]])


def test_verdicts_that_r_saved_as_na_were_not_reached():
    batch = saved("id,label,given,verdict\n007,cat,1,0\n07,cat,0,?\n7,cat,1,NA\n", "batch.csv")
    assert load(FRAME, reviewed=batch, **OPTIONS).verdicts.rows.tolist() == [0, 1]
