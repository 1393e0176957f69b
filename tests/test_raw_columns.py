"""Columns of text and images, from the raw table to predictions."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score
from test_pretrained import needs_extra
from test_tutorials import follow

import mvml_jax
from mvml_jax.cli.main import main


@pytest.fixture
def reviews():
    generator = np.random.default_rng(0)
    labels = pd.DataFrame(generator.integers(2, size=(120, 2)), columns=["late", "broken"])
    filler = generator.choice(["the", "parcel", "was", "very", "zanzibar", "my", "order", "again"], (120, 5))
    texts = [
        " ".join([*words, "delayed" * late, "cracked" * broken])
        for words, (late, broken) in zip(filler, labels.to_numpy(), strict=True)
    ]
    return labels.assign(review=texts)


def test_a_saved_model_takes_the_raw_file_and_holds_no_text(tmp_path, monkeypatch, reviews):
    monkeypatch.chdir(tmp_path)
    reviews[:90].to_csv("train.csv", index=False)
    reviews[90:].to_csv("new.csv", columns=["review"], index=False)
    assert main(["fit", "--data=train.csv", "--labels=late,broken", "--method=linear", "--out=model"]) == 0
    assert main(["predict", "--model=model", "--data=new.csv", "--out=scores.csv"]) == 0
    assert roc_auc_score(reviews[90:][["late", "broken"]], pd.read_csv("scores.csv")[["late", "broken"]]) > 0.98
    assert not any(b"zanzibar" in file.read_bytes() for file in (tmp_path / "model").rglob("*") if file.is_file())


def test_each_split_of_a_study_fits_on_its_own_training_rows(reviews):
    seen = []

    class Spy(CountVectorizer):
        def fit(self, texts, labels=None):
            seen.append({text.split()[0] for text in texts})
            return super().fit(texts)

    numbered = reviews.assign(review=[f"n{row} {text}" for row, text in enumerate(reviews.review)])
    numbered["fold"] = ["a", "b", "c"] * 40
    data = mvml_jax.load(numbered, labels="late,broken", parts="fold", encoders={"review": Spy()})
    mvml_jax.evaluate(data, "prior", split="column:fold", duplicates="independent")
    assert seen == [{f"n{row}" for row in range(120) if row % 3 != fold} for fold in range(3)]


def test_a_model_with_a_users_encoder_is_pickled_but_not_saved(tmp_path, reviews):
    features, labels = reviews[["review"]], reviews[["late", "broken"]]
    model = mvml_jax.Classifier("linear", encoders={"review": CountVectorizer()}).fit(features[:90], labels[:90])
    assert roc_auc_score(labels[90:], pickle.loads(pickle.dumps(model)).predict_proba(features[90:])) > 0.98
    with pytest.raises(mvml_jax.InputError, match="Pickle"):
        model.save(tmp_path / "model")


@needs_extra
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MVML_EMBEDDINGS_DIR", str(tmp_path / "cache"))
    page = follow("text-and-images.md")
    new, scores = page["shop"][80:].set_index("sku"), pd.read_csv("scores.csv", index_col="sku")
    np.testing.assert_allclose(scores, page["scores"], atol=1e-4)
    for label, column in [("round", "photo"), ("outdoor", "description")]:
        given = new[column].notna()
        assert not given.all() and roc_auc_score(new[label][given], scores[label][given]) > 0.95

    # Paths start from the table's folder, wherever the command is run.
    (tmp_path / "moved").mkdir()
    for name in ["photos", "new.csv"]:
        shutil.move(name, "moved")
    assert main(["predict", "--model=model", "--data=moved/new.csv", "--out=again.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("again.csv", index_col="sku"), scores)
