"""CSV, TSV and Parquet tables: as people save them, joined on ids, and read again for a model."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from mvml_jax import InputError, load

NAN = np.nan
CLEAN = """id,weight,delta,site,cat,dog
007,1200.5,-0.25,north,1,0
07,3.75,,south,0,
7,,,,1,1
8,15.125,2.5,north,,0
"""
FEATURES = [[1200.5, -0.25, 1, 0], [3.75, NAN, 0, 1], [NAN] * 4, [15.125, 2.5, 1, 0]]
LABELS = [[1, 0], [0, NAN], [1, 1], [NAN, 0]]
OPTIONS = {"id": "id", "labels": "cat,dog"}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="table.csv", encoding="utf-8"):
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)
    return name


def given(data):
    return np.where(data.known, data.labels, NAN)


def check_clean(data):
    assert_array_equal(data.views[0], FEATURES)
    assert_array_equal(given(data), LABELS)
    assert data.ids.tolist() == ["007", "07", "7", "8"] and data.present.ravel().tolist() == [True, True, False, True]


def words(true, false):
    return re.sub(r",0(?=[,\n])", f",{false}", re.sub(r",1(?=[,\n])", f",{true}", CLEAN))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("id,weight", " ID ,Weight").replace("cat,dog", "CAT, Dog "),
        CLEAN.replace("\n", "\n\n") + "  \n,,,,,\n",
        "Animals seen in May\n\n" + CLEAN,
        "Animals,,,,,\n,,,,,\n" + CLEAN,
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("3.75,,", "3.75,NA,").replace("2.5,north", "2.5,North"),
        CLEAN.replace("2.5,north", "2.5,north."),
        CLEAN.replace("2.5,north", "2.5,\uff4eorth"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Exported by,Ann,,,,\n" + CLEAN,
        CLEAN.replace(",south", ', "south"'),
        words("yes", "No"),
        words("TRUE", "FALSE"),
        words("1.0", "0.0"),
    ],
)
def test_tables_as_people_save_them(text):
    data = load(saved(text), **OPTIONS)
    check_clean(data)
    assert "filled from the training rows: 1 in view1" in data.notes[-1]


def test_other_encodings_parquet_and_a_column_for_each_sample():
    with pytest.raises(InputError, match="--encoding"):
        load(saved(CLEAN, encoding="utf-16"), **OPTIONS)
    check_clean(load("table.csv", encoding="utf-16", **OPTIONS))
    frame = pd.read_csv(saved(CLEAN), dtype={"id": str})
    frame.astype({"site": "category", "cat": "boolean"}).to_parquet("table.parquet")
    check_clean(load("table.parquet", **OPTIONS))
    frame.set_index("id").T.to_csv("turned.tsv.gz", sep="\t")
    check_clean(load("turned.tsv.gz", samples="columns", **OPTIONS))
    frame[["id", "cat", "dog"]].to_csv("labels.csv", index=False)
    check_clean(load(views={"v": "turned.tsv.gz"}, labels="labels.csv", id="id", transpose="v"))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("3.75", "3.7S"), {}, "'3.7S' in column 'weight', row 2.*--categorical=weight"),
        (CLEAN.replace("1200.5", '"1,200"'), {}, "'1,200'.*--decimal"),
        (CLEAN.replace("1200.5", "inf"), {}, "'inf' in column 'weight'"),
        (CLEAN.replace("north,1", "north,2"), {}, "'2' in column 'cat', row 1"),
        (CLEAN.replace("south,0,", "south"), {}, "--delimiter and --skip_rows"),
        (CLEAN.replace("south,0,", "south"), {"delimiter": ",", "skip_rows": 0}, "4 cells in line 3"),
        (CLEAN.replace("delta", "weight"), {}, "several columns named weight"),
        (CLEAN.replace("007", ""), {}, "row 1: the row has values but no id"),
        (CLEAN, {"labels": "cats"}, "Did you mean 'cat'"),
        (CLEAN.replace("007", "1").replace("07", "2"), {"id": None}, "'id'.*looks like an id"),
        ("1.5,2,1\n2.5,3,0\n", {}, "--headerless"),
        ("id,a,b,cat,dog\n1,1,2,1,0\n2,2,2,0,1\n3,4,2,0,0\nsum,7,6,1,1\n", {}, "totals"),
        (CLEAN + "9,1,2,north,1,0\n" * 20 + '9,1,2,north,1,"0\n9,1,2,north,1,0\n', {}, "never closed"),
        (CLEAN.removeprefix("id,"), {}, "one cell fewer"),
        (CLEAN.splitlines(True)[0], {}, "no rows"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        load(saved(text), **OPTIONS | options)


@pytest.mark.parametrize(
    "values", [np.arange(40)[::-1], np.arange(40) * 7919 % 1009, np.arange(60) // 3, [f"s{i}" for i in range(40)]]
)
def test_an_id_under_any_name_does_not_become_a_feature(values):
    pd.DataFrame({"patient": values, "x": 0.5, "y": np.arange(len(values)) % 2}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="--id=patient"):
        load("t.csv", labels="y")
    assert load("t.csv", labels="y", ignore="patient").feature_names == (("x",),)
    kept = {"categorical" if isinstance(values[0], str) else "numeric": "patient"}
    assert load("t.csv", labels="y", **kept).feature_names[0][0].startswith("patient")


def test_column_groups_and_roles():
    text = "a1,a2,b1,y1,y2,t1,t2,ward,checked,part\n"
    text += "1.5,2,,1,1,1,0,w,yes,train\n,,3,0,1,0,1,w,no,train\n4,5,6,1,0,1,0,v,,test\n"
    roles = {"truth": "t?", "groups": "ward", "trusted": "checked", "parts": "part"}
    data = load(saved(text), labels="y1:y2", views={"a": "a*", "b": ["b1"]}, candidates=True, **roles)
    assert data.feature_names == (("a1", "a2"), ("b1",)) and data.candidates
    assert_array_equal(data.present, [[1, 0], [0, 1], [1, 1]])
    assert_array_equal(data.truth, [[1, 0], [0, 1], [1, 0]])
    assert (data.groups.tolist(), data.trusted.tolist()) == ([1, 1, 0], [True, False, False])
    assert data.parts.tolist() == ["train", "train", "test"]


@pytest.mark.parametrize("cells", [["b;a", "", "c; A"], ["b,a", None, "c,a"], ["['b', 'a']", "[]", "['c', 'a']"]])
def test_tag_lists_need_unlisted(cells):
    pd.DataFrame({"x": [0.5, 1.5, 2.5], "tags": cells}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="--unlisted"):
        load("t.csv", labels="tags")
    expected = np.array([[1, 1, 0], [0, 0, 0], [1, 0, 1]])
    assert_array_equal(given(load("t.csv", labels="tags", unlisted="negative")), expected)
    assert_array_equal(given(load("t.csv", labels="tags", unlisted="unknown")), np.where(expected, 1, NAN))


def test_positives_alone_need_unlisted_and_spaces_need_a_separator():
    path = saved("x,a,b,tags\n0.5,1,,p q\n1.5,,1,q\n")
    with pytest.raises(InputError, match="--unlisted"):
        load(path, labels="a,b", ignore="tags")
    assert_array_equal(given(load(path, labels="a,b", ignore="tags", unlisted="negative")), np.eye(2))
    with pytest.raises(InputError, match="--tag_separator"):
        load(path, labels="tags", unlisted="negative")
    assert load(path, labels="tags", unlisted="negative", tag_separator=" ").label_names == ("p", "q")


def test_parquet_lists_are_vectors_and_tags():
    pd.DataFrame({"e": [[1.0, 2.0], None, [3.0, 4.0]], "tags": [["a"], ["b", "a"], []]}).to_parquet("t.parquet")
    data = load("t.parquet", labels="tags", unlisted="negative")
    assert_array_equal(data.views[0], [[1, 2], [NAN, NAN], [3, 4]])
    assert_array_equal(data.labels, [[1, 0], [1, 1], [0, 0]])
    with pytest.raises(InputError, match="neither numbers nor text"):
        load("t.parquet", id="tags")


@pytest.mark.parametrize("seed", range(3))
def test_a_join_equals_an_outer_merge(seed):
    random = np.random.default_rng(seed)
    ids = np.array([f"{number:03}" for number in range(30)])
    frames = {
        "labels": pd.DataFrame({"key": random.permutation(ids)[:25], "y": random.integers(0, 2, 25)}),
        "once": pd.DataFrame({"key": random.permutation(ids)[:20], "a": np.arange(20) + 0.5}),
        "often": pd.DataFrame({"key": random.choice(ids, 40), "b": np.arange(40) + 0.5}),
    }
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    data = load(views={"once": "once.csv", "often": "often.csv"}, labels="labels.csv", id="key", unlisted="negative")
    read = pd.DataFrame(np.hstack([given(data), *data.views]), columns=["y", "a", "b"]).assign(key=data.ids)
    merged = frames["labels"].merge(frames["once"], "outer").merge(frames["often"], "outer")
    ours, theirs = (frame.sort_values(["key", "b"]) for frame in (read, merged))
    assert ours["key"].tolist() == theirs["key"].tolist()
    assert_array_equal(ours[["y", "a", "b"]], theirs[["y", "a", "b"]])
    assert_array_equal(data.present, read[["a", "b"]].notna())
    assert_array_equal(data.groups[:, None] == data.groups, data.ids[:, None] == data.ids)
    assert pd.unique(data.ids)[:25].tolist() == frames["labels"]["key"].tolist()
    assert f"once.csv has 20 of the {merged['key'].nunique()} ids" in " ".join(data.notes)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("k,b\n1,0.5\n2,0.5\n3,0.5\n", {"id": "k"}, "Ids are text"),
        ("k,b\n01,0.5\n01,1.5\n01,2.5\n", {"id": "k"}, "'01' cannot be paired"),
        ("j,b\n01,0.5\n", {"id": "k"}, "other.csv has no column 'k'"),
        ("k,b\n04,0.5\n03,0.5\n02,0.5\n01,0.5\n01,0.5\n", {}, "--id"),
        ("b\n0.5\n", {}, "differ in rows"),
    ],
)
def test_joins_that_would_mismatch_rows_are_refused(other, options, message):
    path = saved("k,a,y\n01,0.5,1\n01,1.5,1\n02,0.5,0\n03,0.5,1\n04,0.5,0\n")
    with pytest.raises(InputError, match=message):
        load(path, views={"other": saved(other, "other.csv")}, labels="y", **options)


def test_labels_in_a_views_file_are_not_features_but_a_word_like_the_id_is():
    words = saved("Report,report,x,y\na,1,0.5,1\nb,0,1.5,0\n", "words.csv")
    data = load(views={"words": words}, labels=saved("Report,y\na,1\nb,0\n"), id="Report")
    assert data.feature_names == (("report", "x"),) and "not features: y" in " ".join(data.notes)


def test_a_models_layout_reads_new_tables_by_name():
    layout = load(saved(CLEAN), views={"size": "weight,delta", "place": "site"}, **OPTIONS).layout
    new = load(saved("SITE,extra,delta,id,weight\nsouth,x,1,b,2\nwest,y,3,a,4\n", "new.csv"), layout=layout)
    assert_array_equal(np.hstack(new.views), [[2, 1, 0, 1], [4, 3, NAN, NAN]])
    assert new.ids.tolist() == ["b", "a"] and "west" in new.notes[0]
    with pytest.raises(InputError, match="fitted on: delta"):
        load(saved("weight,site\n1,north\n"), layout=layout)
    assert_array_equal(load(saved("weight,delta\n1,2\n,\n"), layout=layout, ignore="place").present, [[1, 0], [0, 0]])


def test_views_whose_files_name_columns_alike_are_not_confused():
    files = {name: saved("id,f1,f2\na,0.5,1\nb,1.5,2\n", f"{name}.csv") for name in ("left", "right")}
    layout = load(saved("id,y\na,1\nb,0\n"), views=files, id="id", labels="y").layout
    assert_array_equal(load(views={"right": "right.csv"}, layout=layout).present, [[0, 1], [0, 1]])
    with pytest.raises(InputError, match="--view=NAME=FILE"):
        load("right.csv", layout=layout)


def test_the_fingerprint_is_the_one_that_version_1_studies_stored():
    stored = "5949f197c9f75400da5acb48f27cf8e2e8ceeaf894fbc73b679f24af25aadc35"
    assert load(saved(CLEAN), groups="id", **OPTIONS).fingerprint() == stored
