"""Arrays and data frames given from Python, and the checks that they share with files."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from mvml_jax import Dataset, InputError, load
from mvml_jax.data import leaks
from mvml_jax.data.conform import conform
from mvml_jax.data.views import dense
from mvml_jax.estimator.arguments import new_data, scored_labels, training_data

NAN = np.nan
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
Y = (X[:, :2] > 0).astype(int)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(
    site=pd.Categorical(RANDOM.choice(["north", "south"], 60)),
    count=RANDOM.integers(0, 9, 60),
    seen=pd.to_datetime(RANDOM.integers(0, 20000, 60), unit="D"),
    note=[f"words of row {at}" if at % 7 else None for at in range(60)],
)


def table(view):
    return dense(view, slice(None))


def with_long_integers(frame):
    return pl.from_pandas(frame).cast({pl.Int64: pl.Int128})


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, with_long_integers, pa.table])
def test_a_frame_is_read_as_its_file_is_and_matched_by_name(convert, tmp_path):
    labels = pd.DataFrame(Y, columns=["p", "q"])
    FRAME.join(labels).to_csv(tmp_path / "t.csv", index=False)
    file, data = load(tmp_path / "t.csv", labels="p,q"), training_data(convert(FRAME), convert(labels))
    assert data.fingerprint() == file.fingerprint() and data.label_names == ("p", "q")
    assert load(convert(FRAME.join(labels)), labels="p,q").fingerprint() == file.fingerprint()
    new = new_data(convert(FRAME.iloc[:, ::-1]), data.layout)
    assert_array_equal(new.views[0], file.views[0])
    assert_array_equal(new.present, file.present)
    assert_array_equal(scored_labels(None, convert(labels[["q", "p"]]), data.label_names), Y)
    with pytest.raises(InputError, match="fitted on: b"):
        new_data(convert(FRAME.drop(columns="b")), data.layout)


def test_frames_and_matrices_side_by_side_with_a_users_encoder():
    frame = FRAME[["a", "note"]].assign(shape=[{"sides": at} for at in range(60)])
    data = training_data([frame, X], Y, encoders={"shape": len})
    assert data.view_names == ("view1", "note", "shape", "view2") and data.views[2].values[3] == {"sides": 3}
    assert_array_equal(new_data([frame, None], data.layout).present, data.present & [True, True, True, False])
    assert_array_equal(new_data({"view2": X}, data.layout).present.any(axis=0), [0, 0, 0, 1])
    with pytest.raises(InputError, match="text or images"):
        new_data(X, data.layout)


@pytest.mark.parametrize(
    ("column", "remedy"),
    [
        (np.arange(60), "make it the index.*name it in views"),
        ([f"C{at}N" for at in range(60)], r"category dtype.*text=\['extra'\]"),
        (["01/02/2024"] * 60, "to_datetime"),
        ([*X[1:, 0], "none"], "row 60: that is not a number"),
    ],
)
def test_messages_name_pythons_remedy(column, remedy):
    with pytest.raises(InputError, match=remedy) as caught:
        training_data(FRAME.assign(extra=column), Y)
    assert "--" not in str(caught.value)


def test_indexes_must_agree():
    labels = pd.DataFrame(Y)
    for arguments in [{"labels": labels.set_axis(labels.index + 5)}, {"labels": Y, "groups": labels[0][::-1]}]:
        with pytest.raises(InputError, match="Align"):
            training_data(FRAME, **arguments)
    assert_array_equal(training_data(FRAME.set_axis([f"r{at}" for at in range(60)]), labels).labels, Y)
    with pytest.raises(InputError, match="different orders"):
        Dataset.from_arrays(FRAME, labels[::-1])
    for kind in (str, float):
        retyped = FRAME.set_axis(FRAME.index.astype(kind))
        assert_array_equal(training_data(retyped, labels).labels, Y)
        with pytest.raises(InputError, match="different orders"):
            training_data(retyped, labels[::-1])


def test_a_frame_is_not_taken_for_its_column_names():
    with pytest.raises(InputError, match="Merge"):
        load(FRAME, views={"other": FRAME[::-1]})


def test_a_group_may_be_a_tuple():
    groups = pd.Series([("north", 1), ("north", 2), ("south", 1)] * 20)
    assert training_data(X, Y, groups=groups).groups.tolist() == [0, 1, 2] * 20


def test_masked_entries_are_empty_and_blank_groups_stand_alone():
    groups = np.array([None, "a", NAN, "a", "", "nan"] * 10, object)
    data = training_data(np.ma.masked_greater(X, 1), np.ma.masked_array(Y, X[:, 1:] > 1), groups=groups)
    assert_array_equal(np.isnan(data.views[0]), X > 1)
    assert_array_equal(data.known, X[:, 1:] <= 1)
    assert sorted(np.bincount(data.groups)) == [1] * 30 + [10, 20]


@pytest.mark.parametrize("store", [np.array, sp.csr_array, pd.DataFrame, lambda x: Dataset.from_arrays(x.copy(), Y)])
def test_changing_the_input_after_fit_changes_nothing(store):
    features = store(np.float32(X))
    data = training_data(features, None if isinstance(features, Dataset) else Y)
    if isinstance(features, pd.DataFrame):
        features.iloc[:] = 0
    else:
        (features.views[0] if isinstance(features, Dataset) else features.data if sp.issparse(features) else features)[
            :
        ] = 0
    assert_array_equal(table(data.views[0]), np.float32(X))


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ([[0, 2], [1], []], "012"),
        ([{"a", "c"}, {"b"}, set()], "abc"),
        (pd.Series([["a", "c"], ["b"], []]), "abc"),
        (pl.Series([["a", "c"], ["b"], []]), "abc"),
        (np.array(["a;c", "b", ""]), "abc"),
    ],
)
def test_lists_of_labels(labels, names):
    data = training_data(X[:3], labels)
    assert data.label_names == tuple(names) and data.known.all()
    assert_array_equal(data.labels, [[1, 0, 1], [0, 1, 0], [0, 0, 0]])
    assert_array_equal(scored_labels(None, labels, names[::-1]), data.labels[:, ::-1])


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("column", [1_700_000_000 + RANDOM.permutation(60), 1.7e12 + X[:, 0].round(2) * 100])
def test_a_large_offset_loses_no_difference(store, column):
    matrix = np.column_stack([column, Y[::-1]])
    data = training_data(store(matrix), Y)
    assert_array_equal(np.diff(table(data.views[0])[:, 0]), np.float32(np.diff(column)))
    for rows in ([3], [5, 9]):
        assert_array_equal(table(new_data(store(matrix[rows]), data.layout).views[0]), table(data.views[0])[rows])
    assert_array_equal(conform(Dataset.from_arrays(matrix[:20]), data.layout).views[0], table(data.views[0])[:20])


def test_ordinary_numbers_get_no_offset():
    ordinary = np.column_stack([X, 1000 + X, X * 1e9, np.full(60, 0.1), np.where(Y, 0.3, 0.1 + 0.2)])
    assert_array_equal(Dataset.from_arrays(ordinary).views[0], np.float32(ordinary))


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("copy", [Y[:, 1], 1 - Y[:, 1], 2 + 3 * Y[:, 1], np.where(X[:, 2] > 1, NAN, Y[:, 1])])
def test_a_copied_label_is_refused_in_any_coding(store, copy):
    features, labels = store(np.column_stack([X, copy])), np.where(X[:, 1:] < -1, NAN, Y)
    with pytest.raises(InputError, match=r"column 4 of view1 equals label2.*allow_copies=True"):
        training_data(features, labels)
    assert len(training_data(features, labels, allow_copies=True)) == 60


@pytest.mark.parametrize("text", [None, "genres"])
def test_a_column_that_lists_the_labels_is_a_copy(text):
    genres = ["|".join(["Other", *np.array(["Drama", "Sci-Fi"])[row == 1]]) for row in Y]
    labels = pd.DataFrame(Y, columns=["is_drama", "is_sci-fi"])
    with pytest.raises(InputError, match="genres equals is_drama"):
        training_data(FRAME.assign(genres=genres), labels, text=text)
    assert not leaks.copies(training_data(FRAME.assign(genres=genres[::-1]), labels, text=text))


def test_a_keyword_among_many_words_and_tags_is_reported_but_not_refused():
    words, tags = RANDOM.random((300, 600)) < 0.05, RANDOM.random((300, 60)) < 0.1
    words[:, 7] = tags[:, 3]
    assert leaks.copies(training_data(words, tags)) == {"column 8 of view1": "label4"}
    with pytest.raises(InputError, match="copy of a label"):
        training_data(words, tags[:, :10])


def test_chance_agreement_is_no_copy():
    features = RANDOM.random((300, 400)) < 0.02
    rare = np.flatnonzero(features.sum(axis=0) == 2)[:3]
    assert len(rare) == 3 and not leaks.copies(Dataset.from_arrays(features, features[:, rare]))
    repeated = np.repeat(features, 4, axis=0)
    assert not leaks.copies(Dataset.from_arrays(repeated, repeated[:, rare]))
    coded = np.tile(Y, (3, 1))
    with pytest.raises(InputError, match=r"--ignore=a,b.*--allow_copies"):
        leaks.refuse_copies(Dataset.from_arrays(coded, coded, feature_names=[("a", "b")]))
