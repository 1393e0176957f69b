"""N-grams, narrowed sparse views and users' own encoders."""

import collections
import itertools
import json
import pickle
import re

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, normalize

from mvml_jax import Classifier, encoders
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.raw import RawView, views_of
from mvml_jax.data.splits import Run, Split
from mvml_jax.encoders import tokens
from mvml_jax.errors import InputError
from mvml_jax.models import registry
from mvml_jax.models.base import Method

DENSE = registry.create("linear")
WORDS = ["the", "The", "cat", "cats", "țară", "кот", "नमस्ते", "猫", "小猫", "a", "it's", "42", "!", "🙂", "x_y", "of,"]


class Sparse:
    takes_sparse = True


class Mine(Method):
    pass


def sentences(count, seed=0):
    generator = np.random.default_rng(seed)
    return [" ".join(generator.choice(WORDS, generator.integers(2, 9))) for _ in range(count)]


def dataset(*views):
    rows = views[0].shape[0]
    return Dataset.from_arrays(list(views), np.arange(2 * rows).reshape(rows, 2) % 3 == 0)


def split_of(data, train, index=0):
    train, rows = np.asarray(train), np.arange(len(data))
    nobody = np.zeros(len(data), bool)
    test = np.setdiff1d(rows, train)
    return Split(index, train, train[:0], test, data.present, data.labels, data.known, False, nobody, rows)


def encoded(data, train, method):
    return encoders.fit(data, split_of(data, train), method).apply(data).views[0]


def slow_words(text):
    words = re.findall(r"[小猫]|(?:[^\W_小猫]|[\u0900-\u0963])+|\S", text.casefold())
    return words + [f"{first} {second}" for first, second in itertools.pairwise(words)]


def slow_letters(text):
    padded = [f" {word} " for word in text.casefold().split()]
    runs = [word[at : at + size] for word in padded for size in (1, 2, 3, 4) for at in range(len(word) - size + 1)]
    return [run for run in runs if run != " "]


@pytest.mark.parametrize("block", [50, 2**18])
def test_ngram_weights_are_scikit_learns_on_the_training_rows(monkeypatch, block):
    monkeypatch.setattr(tokens, "_BLOCK_LETTERS", block)
    texts = [*sentences(59), ""]
    view = encoded(dataset(RawView.of(texts)), range(40), Sparse())
    families = [TfidfVectorizer(analyzer=cut, min_df=2, sublinear_tf=True) for cut in (slow_words, slow_letters)]
    expected = normalize(sp.hstack([family.fit(texts[:40]).transform(texts) for family in families]))
    assert view.shape == expected.shape and view.dtype == np.float32 and view.has_canonical_format
    np.testing.assert_allclose((view @ view.T).toarray(), (expected @ expected.T).toarray(), atol=1e-5)


def test_a_long_document_is_counted_to_its_end():
    text = " ".join(sentences(4000))
    expected = [*collections.Counter(slow_words(text)).values(), *collections.Counter(slow_letters(text)).values()]
    assert sorted(tokens.count([text]).matrix.data) == sorted(expected)


def test_case_counts_only_in_codes_and_the_encoding_of_accents_never():
    counts = tokens.count(["c1ccccc1", "C1CCCCC1", "Caf\u00e9 noir", "cafe\u0301 \n NOIR", "\ud800"]).matrix.toarray()
    assert (counts[0] != counts[1]).any() and (counts[2] == counts[3]).all() and counts[4].any()


def test_the_hashes_in_saved_vocabularies_stay_as_they_are():
    assert tokens.count(["a"]).hashes[1:].tolist() == [
        74364282412514,
        154082971486317,
        161520778607343,
        215101770767842,
        272431321748422,
    ]


@pytest.mark.parametrize("method", [Sparse(), DENSE])
def test_other_rows_change_nothing_and_a_stored_encoding_is_the_same(method):
    texts = sentences(60)
    data = dataset(RawView.of(texts))
    encoding = encoders.fit(data, split_of(data, range(40)), method)
    record, arrays = encoding.stored()
    other = dataset(RawView.of(texts[:40] + ["quite new words"] * 20))
    for ours, theirs in zip(arrays, encoders.fit(other, split_of(other, range(40)), method).stored()[1], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    restored = encoders.Encoding.restored(json.loads(json.dumps(record)), arrays)
    alone = restored.apply(dataset(RawView.of(texts[50:51]))).views[0]
    assert abs(alone - encoding.apply(data).views[0][50:51]).max() < 1e-6 < abs(alone).max()


@pytest.mark.parametrize("method", [Sparse(), DENSE])
@pytest.mark.parametrize("texts", [[None, None, "only here"], ["a", "b", "c"], ["same", "same", "same"]])
def test_columns_with_nothing_to_learn_give_finite_views(method, texts):
    view = encoded(dataset(RawView.of(texts), np.ones((3, 1))), [0, 1], method)
    assert view.shape[0] == 3 and view.shape[1] >= 1 and np.isfinite(view.sum())


def test_a_dense_method_gets_the_leading_singular_directions():
    data = dataset(RawView.of(sentences(80)))
    wide, narrow = encoded(data, range(60), Sparse()), encoded(data, range(60), DENSE)
    exact = TruncatedSVD(5, algorithm="arpack").fit(wide[:60]).transform(wide)
    assert narrow.shape == (80, 16)
    np.testing.assert_allclose(abs(narrow[:, :5]), abs(exact), atol=0.02)


def test_columns_that_no_training_row_uses_are_dropped_except_for_a_users_method():
    view = sp.csr_array(([1, 2, np.nan, 4, 5], [7, 9_999_999, 7, 12, 9_999_999], [0, 2, 3, 5]), shape=(3, 10**7))
    data = dataset(view)
    for method in (DENSE, registry.create("auto")):
        np.testing.assert_array_equal(encoded(data, [0, 1], method).toarray(), [[1, 2], [np.nan, 0], [0, 5]])
    assert encoded(data, [0, 1], Mine()) is data.views[0]
    narrow = dataset(view[:, :8192])
    assert encoders.fit(narrow, split_of(narrow, [0, 1]), DENSE).apply(narrow) is narrow


def test_a_wide_view_keeps_its_topics_whatever_its_units_and_wild_values():
    generator = np.random.default_rng(0)
    topic = np.arange(240) % 2
    columns = np.hstack(
        [topic[:, None] * 50 + generator.integers(0, 50, (240, 10)), generator.integers(100, 30_000, (240, 60))]
    )
    view = sp.csr_array((np.ones(columns.size), (np.repeat(np.arange(240), 70), columns.ravel())), shape=(240, 30_000))
    view.data[0] = 999_999
    data = dataset(view @ sp.diags_array(10.0 ** generator.integers(-3, 4, 30_000)))
    encoding = encoders.fit(data, split_of(data, range(200)), DENSE)
    narrow = encoding.apply(data).views[0]
    assert narrow.shape == (240, 64) and "projected" in encoding.notes[0]
    direction = narrow[1:200:2].mean(axis=0) - narrow[:200:2].mean(axis=0)
    np.testing.assert_array_equal(narrow[200:] @ direction > 0, topic[200:])


def test_runs_are_grouped_by_split_only_where_something_is_fitted(monkeypatch):
    counted, count = [], tokens.count
    monkeypatch.setattr(tokens, "count", lambda texts: counted.append(1) or count(texts))
    for view, sizes in [(RawView.of(sentences(20)), [2, 2]), (np.ones((20, 3)), [4])]:
        data = dataset(view)
        splits = [split_of(data, range(10)), split_of(data, range(10, 20), 1)]
        runs = [Run(split, seed) for seed in (0, 1) for split in splits]
        assert [len(group) for _, group in encoders.by_split(data, runs, DENSE)] == sizes
    assert len(counted) == 1


def test_a_pretrained_model_adds_a_view_to_text_and_other_encoders_stand_alone():
    assert [view.encoder for view in views_of("t", ["a"], "text", "some/model").values()] == ["ngrams", "some/model"]
    assert [view.encoder for view in views_of("t", ["a"], "text", len).values()] == [len]
    assert RawView.of(["a", " ", None, np.nan]).present.tolist() == [True, False, False, False]


def test_the_sketch_is_close_only_for_texts_that_nearly_repeat():
    text = "The committee met on Tuesday to discuss the budget for the coming year, and agreed on very little"
    sketch = RawView.of([text, text.upper(), text + "!", "Nothing like it was ever seen in those quiet parts"]).sketch()
    same, near, far = sketch[1:] @ sketch[0]
    assert same == pytest.approx(1) and near > 0.9 and far < 0.5


@pytest.mark.parametrize(
    ("cells", "encoder", "expected"),
    [
        (["a b", "b b", None, "b c"], CountVectorizer(token_pattern=r"\w"), [[1, 1], [0, 2], [0, 0], [0, 1]]),
        (["x", "y", None, "z"], OneHotEncoder(handle_unknown="ignore"), [[1, 0], [0, 1], [0, 0], [0, 0]]),
        ([1.0, 3.0, None, 6.0], make_pipeline(StandardScaler()), [[-1], [1], [0], [4]]),
        ([[0, 1], [2, 5], None, [1, 7]], StandardScaler(), [[-1, -1], [1, 1], [0, 0], [0, 2]]),
        (["a", "bb", None, "cccc"], lambda texts: [len(text) for text in texts], [[1], [2], [0], [4]]),
    ],
)
def test_a_users_encoder_is_fitted_on_the_training_rows_that_have_a_value(cells, encoder, expected):
    before = repr(vars(encoder))
    view = encoded(dataset(RawView.of(cells, "values", encoder), np.ones((4, 1))), [0, 1, 2], DENSE)
    np.testing.assert_allclose(view.toarray() if sp.issparse(view) else view, expected)
    assert repr(vars(encoder)) == before


def test_a_users_encoder_may_need_labels_and_is_pickled_but_not_stored():
    data = dataset(RawView.of(sentences(30), "text", make_pipeline(CountVectorizer(), SelectKBest(chi2, k=2))))
    encoding = encoders.fit(data, split_of(data, range(20)), DENSE)
    texts = data.views[0].values
    expected = data.views[0].encoder.fit(texts[:20], data.labels[:20]).transform(texts).toarray()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(encoding)).apply(data).views[0].toarray(), expected)
    with pytest.raises(InputError, match="Pickle"):
        encoding.stored()


@pytest.mark.parametrize("objective", [None, "macro_f1"])
def test_an_encoder_that_learns_from_labels_does_not_flatter_held_out_scores(objective):
    random = np.random.default_rng(0)
    noise, labels = random.poisson(1, (200, 2000)), random.random((200, 2)) < 0.5
    data = Dataset.from_arrays([RawView.of(list(noise), "values", SelectKBest(chi2, k=60))], labels)
    model = Classifier(LogisticRegression(), objective=objective).fit(data)
    assert roc_auc_score(labels, model.predict_proba(data)) > 0.8
    assert roc_auc_score(labels, model.held_out_proba_) < 0.62


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (lambda texts: texts, "no matrix"),
        (lambda texts: np.ones((7, 2)), r"gave \(7, 2\)"),
        (lambda texts: np.eye(len(texts)), "same features"),
        (lambda texts: [np.inf if text == "b" else 0 for text in texts], "infinite in row 2"),
        (3, "Give a Hugging Face name"),
    ],
)
def test_a_faulty_encoder_is_named(encoder, message):
    with pytest.raises(InputError, match=message):
        encoded(dataset(RawView.of(["a", "b", "c"], "text", encoder)), [0, 1], DENSE)
