"""`mvml correct` changes the reviewed cells, and nothing else."""

import gzip
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from mvml_jax.cli.main import main


@pytest.fixture(autouse=True)
def batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("batch.csv").write_text("row,id,label,given,verdict\n1,007,cat,1,0\n2,b,cat,0,1\n2,b,dog,1,1\n3,c,dog,0,\n")


def corrected(content, name="t.csv", *flags):
    Path(name).write_bytes(content)
    assert main(["correct", f"--data={name}", "--reviewed=batch.csv", f"--out=new-{name}", *flags]) == 0
    assert Path(name).read_bytes() == content
    return Path(f"new-{name}").read_bytes()


@pytest.mark.parametrize(
    ("form", "old", "new", "flags"),
    [
        ('\ufeffid,t,cat,dog\r\n007,"a,\r\n""b""",{},0\r\n\r\nb,1.50,{},1\r\nc,,0,0', "10", "01", []),
        ("Export\n\nid;dog;cat\n007;No;{}\nb;Yes;{}\nc;No;No\n;;\n", ["Yes", "No"], ["No", "Yes"], []),
        ('"id","cat","dog"\n"007","{}","0.0"\n"b","{}","1.0"\n', ["1.0", "0.0"], ["0.0", "1.0"], []),
        ('id\tt\tcat\tdog\n007\t"5 inch\t{}\t\nb\tz\t{}\tx\nc\ty\t\t\n', ["x", ""], ["", "x"], ["--id=id"]),
        ("id, cat, dog\n007, {}, -1\nb, {}, 1\n", ["1", "-1"], ["-1", "1"], ["--labels=cat,dog"]),
        ("name,tags\n007,{}\nb,{}\nc,\n", ["cat; dog", "dog"], ["dog", "dog; cat"], []),
        ("id,tags\n007,{}\nb,{}\nc,dog|ox\n", ["Cat", "dog"], ["", "dog|Cat"], ["--labels=tags"]),
        ("id,tags\n007,{}\nb,{}\n", ['"ox,cat,dog"', "dog"], ['"ox,dog"', '"dog,cat"'], []),
        ("id,tags\n007,{}\nb,{}\n", ["['cat']", "['dog']"], ["[]", "\"['dog', 'cat']\""], []),
        (
            '{{"id": "007", "tags": {}, "t": "{{"}}\n{{"tags":{},"id":"b"}}\n',
            ['["cat"]', '["dog"]'],
            ["[]", '["dog", "cat"]'],
            ["--format=json"],
        ),
        (
            '[{{"id": "007", "cat": {}}},\n {{"id": "b", "dog": true{}}}, {{"id": "c", "cat": false}}]',
            ["true", ""],
            ["false", ', "cat": true'],
            ["--format=json"],
        ),
    ],
)
def test_text_keeps_every_other_byte(form, old, new, flags, capsys):
    assert corrected(form.format(*old).encode(), "t.csv", *flags) == form.format(*new).encode()
    said = capsys.readouterr().out.lower().splitlines()
    assert said == ["row 1, id '007': 'cat' is now false", "row 2, id 'b': 'cat' is now true"]


def test_an_encoding_and_a_packing_are_kept():
    old, new = (f"id,t,cat,dog\n007,é,{a},0\nb,ü,{b},1\n".encode("cp1252") for a, b in ("10", "01"))
    assert gzip.decompress(corrected(gzip.compress(old), "t.csv.gz", "--encoding=cp1252")) == new


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"cat": pa.array([1, 0], "int8"), "dog": [False, True]}, {"cat": pa.array([0, 1], "int8")}),
        ({"tags": [["cat", "ox"], ["dog"]]}, {"tags": [["ox"], ["dog", "cat"]]}),
    ],
)
def test_typed_files_keep_their_types(suffix, old, new):
    write, read = (
        (parquet.write_table, parquet.read_table)
        if suffix == "parquet"
        else (feather.write_feather, feather.read_table)
    )
    rest = {"id": ["007", "b"], "x": [float("inf"), None]}
    write(pa.table(rest | old, metadata={"by": "me"}), "old")
    corrected(Path("old").read_bytes(), f"t.{suffix}")
    assert (
        read(f"new-t.{suffix}").equals(pa.table(rest | old | new))
        and read(f"new-t.{suffix}").schema.metadata[b"by"] == b"me"
    )


@pytest.mark.parametrize(("true", "false"), [(1, 0), (True, False), ("x", None)])
def test_a_workbook_keeps_its_formulas_styles_and_other_sheets(true, false):
    book = openpyxl.Workbook()
    for line in [
        [],
        [None, "id", "cat", "dog", "sum"],
        [None, "007", true, false, 3],
        [None, "b", false, true, "=1+1"],
    ]:
        book.active.append(line)
    book.active["C3"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("notes")["A1"] = "kept"
    book.save("old.xlsx")
    corrected(Path("old.xlsx").read_bytes(), "t.xlsx")
    sheet = openpyxl.load_workbook("new-t.xlsx").active
    assert repr([*sheet.values][2:]) == repr([(None, "007", false, false, 3), (None, "b", true, true, "=1+1")])
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("new-t.xlsx") as new:
        assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet1.xml"]
    assert sheet["C3"].font.bold


def test_labels_in_their_own_file_and_rows_without_ids():
    Path("batch.csv").write_text("row,label,given,verdict\n2,cat,0,1\n")
    Path("x.csv").write_text("x\n0.5\n0.25\n")
    Path("y.csv").write_text("cat,dog\n1,0\n0,1\n")
    assert main(["correct", "--data=x.csv", "--labels=y.csv", "--reviewed=batch.csv", "--out=new.csv"]) == 0
    assert Path("new.csv").read_text() == "cat,dog\n1,0\n1,1\n"
    assert corrected(b"x,cat\n3,1\n,\n4,0\n") == b"x,cat\n3,1\n,\n4,1\n"


@pytest.mark.parametrize(
    ("content", "out", "message"),
    [
        ("id,cat,dog\n007,1,0\nb,0,1\n", "t.csv", "one of the input files"),
        ("id,cat,dog\n007,1,0\nb,0,1\n", "batch.csv", "one of the input files"),
        ("id,cat,dog\n007,1,0\nb,0,1\n", "new.xlsx", "must end in .csv"),
        ("id,cat,dog\n007,1,0\nb,0,0\n", "new.csv", "label 'dog'): it was given as 1, and is now 0"),
        ("id,cat,dog\n007,1,0\nb,-1,1\n", "new.csv", "--minus_one"),
        ("id,tag\n007,cat\nb,dog\nb,ox\n", "new.csv", "a line for each tag"),
        ("id,a,b\n007,cat,cat\nb,dog,dog\n", "new.csv", "Give --labels"),
    ],
)
def test_what_cannot_be_done_writes_nothing(content, out, message, capsys):
    Path("t.csv").write_text(content)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(["correct", "--data=t.csv", "--reviewed=batch.csv", f"--out={out}"]) == 2
    assert message in capsys.readouterr().err and before == {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("form", "old", "new", "given", "flags"),
    [
        ("a,{},0\nb,{},1\n", ["1", ""], ["0", "0"], "unknown", []),
        ("a,{},0\nb,{},1\n", ["1", "1"], ["0", "0"], "1", []),
        ("a,{},\nb,{},x\n", ["x", ""], ["0", "0"], "unknown", []),
        ("a,{},\nb,{},1\nc,,\n", ["1", "1"], ["0", "0"], "1", ["--unlisted=unknown"]),
        ("a,{},-1\nb,{},1\n", ["1", "1"], ["-1", "-1"], "1", []),
        ("a,{},0\nb,{},1\n", ["1", "-1"], ["0", "0"], "unknown", ["--minus_one=unknown"]),
        ("a,{},-1\nb,{},1\n", ["1", "0"], ["-1", "-1"], "unknown", ["--minus_one=negative"]),
    ],
)
def test_false_is_never_written_as_unknown(form, old, new, given, flags):
    Path("batch.csv").write_text(f"row,id,label,given,verdict\n1,a,cat,1,0\n2,b,cat,{given},0\n")
    form = "id,cat,dog\n" + form
    assert corrected(form.format(*old).encode(), "t.csv", *flags) == form.format(*new).encode()


def test_a_tag_may_have_a_features_name():
    form = "id,tags,cat\n007,{},0.5\nb,{},7\nc,ox;dog,3\n"
    assert corrected(form.format("cat", "dog").encode()) == form.format("", "dog;cat").encode()


@pytest.mark.parametrize("kind", [pa.float32(), pa.bool_(), pa.null()])
def test_a_typed_label_that_nobody_annotated_beside_images(kind):
    Path("batch.csv").write_text("row,id,label,given,verdict\n1,a,cat,unknown,1\n2,b,cat,unknown,0\n")
    parquet.write_table(pa.table({"photo": [b"\xff"] * 3, "id": [*"abc"], "cat": pa.nulls(3, kind)}), "old")
    corrected(Path("old").read_bytes(), "t.parquet")
    assert parquet.read_table("new-t.parquet")["cat"].to_pylist() == [1, 0, None]


def test_a_workbook_whose_labels_are_named_by_numbers(capsys):
    Path("batch.csv").write_text("row,id,label,given,verdict\n1,a,250,1,0\n")
    book = openpyxl.Workbook()
    for line in [["id", 250], ["a", 1], ["b", 0], ["c", "?"]]:
        book.active.append(line)
    book.save("old.xlsx")
    corrected(Path("old.xlsx").read_bytes(), "t.xlsx")
    assert [*openpyxl.load_workbook("new-t.xlsx").active.values][1] == ("a", 0)
    with zipfile.ZipFile("t.xlsx") as old, zipfile.ZipFile("formula.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"<v>1</v></c></row>", b"<f>2-1</f><v>1</v></c></row>"))
    assert main(["correct", "--data=formula.xlsx", "--reviewed=batch.csv", "--out=new.xlsx"]) == 2
    assert "B2 holds a formula" in capsys.readouterr().err
