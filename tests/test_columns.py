"""What a column holds: numbers as people write them, dates, durations, categories, text and images."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mvml_jax import InputError, load
from mvml_jax.data.dataset import exact_view
from mvml_jax.data.schema import Layout

NAN = np.nan
RANDOM = np.random.default_rng(0)
WORDS = ["".join(RANDOM.choice(list("abcdefghij"), 6)) for _ in range(3000)]
SENTENCES = [" ".join(RANDOM.choice(WORDS, 5)) for _ in range(40)]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(cells, name="c", suffix=".csv", **options):
    frame = pd.DataFrame({name: cells, "y": np.arange(len(cells)) % 2})
    frame.to_parquet("t.parquet") if suffix == ".parquet" else frame.to_csv("t.csv", sep=";", index=False)
    return load("t" + suffix, **options, **({} if "layout" in options else {"labels": "y"}))


def stored(layout):
    return Layout.from_json(json.loads(json.dumps(dataclasses.asdict(layout))))


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234.5", "2,000", "7"], {}, [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], {}, [1234.5, 2000, 7]),
        (["1\N{NO-BREAK SPACE}234,5", "2 000", "-7"], {}, [1234.5, 2000, -7]),
        (["2.208", "215"], {"decimal": ","}, [2208, 215]),
        (["2.208", "215"], {"decimal": "."}, [2.208, 215]),
        (["2.208", "215", "1.5"], {}, [2.208, 215, 1.5]),
        (["5%", "12,5 %", "", "0"], {}, [0.05, 0.125, NAN, 0]),
        (["90 min", "1h30m", "01:30:00", "PT1H30M", "1.5 hours", "0 days 01:30:00"], {}, [5400] * 6),
        (["-1 days +23:00:00", "2 weeks", "250 ms", "NaT"], {}, [-3600, 1209600, 0.25, NAN]),
        (["1:30 pm", "12:00 AM", "06:00:30"], {}, [48600, 0, 21630]),
    ],
)
def test_numbers_as_people_write_them(cells, options, expected):
    assert_allclose(read(cells, **options).views[0][:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2.208", "215"], "'2.208'.*thousands.*--decimal=,"),
        (["5%", "7", "8%"], "'7'.*percentages"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024'.*--dates=day_first"),
        (["13/02/2024", "02/14/2024"], "'02/14/2024'.*not a date"),
        (["2024-01-01", "2024-01-02", "soon"], "'soon'.*not a date"),
        (["5m", "7m", "9m"], "not a number"),
        ([*map(str, np.arange(40) / 2), "pending until the lab replies"], "row 41: that is not a number"),
        ([f"{first} {last}" for first, last in zip(WORDS[:40], WORDS[40:], strict=False)], "--id=c.*--text=c"),
        ([f"CC(=O)N{'C' * at}" for at in range(40)], "--text=c"),
        ([f"my photos/a day out {at}.jpg" for at in range(40)], "--image=c"),
    ],
)
def test_unclear_columns_stop_and_name_the_flag(cells, message):
    with pytest.raises(InputError, match=message):
        read(cells)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"])
@pytest.mark.parametrize("clock", ["", " %H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S%z"])
def test_dates_in_any_spelling_equal_typed_ones(form, clock):
    seconds = np.random.default_rng(1).integers(1.0e9, 1.9e9, 12)
    seconds -= 0 if clock else seconds % 86400
    stamps = pd.to_datetime(seconds, unit="s", utc=True)
    written = read((stamps.tz_convert("America/St_Johns") if "z" in clock else stamps).strftime(form + clock))
    assert_array_equal(written.views[0], read(stamps.as_unit("ns"), suffix=".parquet").views[0])
    assert_allclose(exact_view(written, 0)[:, 0], seconds, rtol=1e-7)
    # 1 January 1970 was a Thursday.
    days = (stamps.day_of_week - 3) + (seconds % 86400) / 86400
    assert_allclose(written.views[0][:, 3], np.sin(2 * np.pi * days / 7), atol=1e-6)
    assert written.views[0].shape[1] == (7 if clock else 5)


def test_a_model_keeps_the_meaning_of_its_columns():
    days = pd.to_timedelta([1, 2], "D")
    layout = stored(read(days.as_unit("s"), suffix=".parquet").layout)
    for new in (read(days.as_unit("ns"), suffix=".parquet", layout=layout), read(days, layout=layout)):
        assert new.views[0].ravel().tolist() == [86400, 172800]
    layout = stored(read(["01/13/1970", "01/20/1970"]).layout)
    assert read(["01/02/1970"], layout=layout).views[0][0, 0] == 86400
    layout = stored(read(["5%", "50%"]).layout)
    assert read([0.25], layout=layout).views[0][0, 0] == 0.25
    with pytest.raises(InputError, match="percentages"):
        read([25], layout=layout)
    with pytest.raises(InputError, match="thousands"):
        read(["2.208"], layout=stored(read(["2.208,5", "3"]).layout))


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_epoch_seconds_keep_their_differences(suffix):
    seconds = 1_700_000_000 + RANDOM.permutation(50)
    data = read(seconds, suffix=suffix)
    assert_array_equal(np.diff(data.views[0][:, 0]), np.diff(seconds))
    new = read([seconds[0], 0], suffix=suffix, layout=stored(data.layout))
    assert new.views[0][0, 0] == data.views[0][0, 0]


def test_thousands_of_categories_are_a_sparse_view():
    cells = np.array([*np.repeat(WORDS, 11), ""])
    data = read(cells)
    view, names = data.views[0], np.array(data.layout.views[0].columns[0].categories)
    assert data.view_names == ("c",) and view.nnz == len(cells) - 1 and not data.present[-1, 0]
    assert_array_equal(names[view.indices], cells[:-1])
    new = read([WORDS[5], "unseen"], layout=stored(data.layout))
    assert names[new.views[0].indices].tolist() == [WORDS[5]] and new.present.ravel().tolist() == [True, False]


@pytest.mark.parametrize(
    ("cells", "name", "is_text"),
    [
        (SENTENCES, "c", True),
        (["".join(map(chr, RANDOM.integers(0x4E00, 0x9000, 12))) for _ in range(40)], "c", True),
        (WORDS[:40], "Title", True),
        ([f"{at} {sentence}" for at, sentence in enumerate(SENTENCES)], "c", True),
        (["Neither agree nor disagree", "I strongly agree"] * 20, "comment", False),
        (["Na", "K", "Ca", "7-Up"] * 10, "c", False),
    ],
)
def test_free_text_is_told_from_categories(cells, name, is_text):
    data = read([*cells, None], name)
    assert data.present[:, 0].tolist() == [True] * 40 + [False]
    if is_text:
        assert data.views[0].values.tolist() == [*cells, None] and data.view_names == (name,)
    else:
        assert {*data.layout.views[0].columns[0].categories} == {*cells}


def test_text_and_images_become_views_that_a_model_finds_again():
    Path("set").mkdir()
    frame = pd.DataFrame({"k": list("abc"), "x": 0.5, "code": ["CCO", "", "CN"], "photo": ["p/a.png", "b.png", ""]})
    frame.to_csv("set/v.csv", index=False)
    Path("y.csv").write_text("k,y\nc,1\nd,0\na,1\nb,0\n")
    options = {"views": {"v": "set/v.csv"}, "id": "k"}
    data = load(labels="y.csv", text="code", image="photo", encoders={"code": "some/model"}, **options)
    assert data.view_names == ("v", "code", "code:embedding", "photo")
    assert [view.encoder for view in data.views[1:3]] == ["ngrams", "some/model"]
    assert data.views[3].values.tolist() == [None, None, *(str(Path("set", p).absolute()) for p in frame["photo"][:2])]
    assert_array_equal(data.present, [[1, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1], [1, 0, 0, 1]])
    new = load(layout=stored(data.layout), **options)
    assert new.views[2].values.tolist() == ["CCO", None, "CN"] and new.views[3].kind == "image"
    assert not load("set/v.csv", layout=data.layout, ignore="code").present[:, 1:3].any()
    with pytest.raises(InputError, match="--image=photo"):
        load(labels="y.csv", text="code", encoders={"photo": "some/model"}, **options)


def test_an_images_name_may_be_its_id_too():
    data = read(["a.png", "b.png"], id="c", image="c")
    assert data.ids.tolist() == ["a.png", "b.png"] and data.views[0].values[1] == str(Path("b.png").absolute())
