"""Models saved by an earlier version open, and give the scores that they gave then. See saved_models.py."""

import numpy as np
import pytest
from saved_models import FOLDER, TABLE

import mvml_jax
from mvml_jax.estimator import provenance, storage

MODELS = sorted(str(record.parent.relative_to(FOLDER.parent)) for record in FOLDER.parent.glob("models*/*/model.json"))


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_scores_as_it_did_and_after_it_is_saved_again(name, tmp_path):
    folder = FOLDER.parent / name
    mvml_jax.Classifier.load(folder).save(tmp_path)
    for model in map(mvml_jax.Classifier.load, (folder, tmp_path)):
        data = mvml_jax.load(TABLE, layout=model.layout_)
        np.testing.assert_allclose(
            model.predict_proba(data), np.loadtxt(folder / "expected.csv", delimiter=","), atol=1e-4
        )
        assert (model.method, model.label_names_) == (folder.name.partition("-")[0], ("p", "q", "r"))
    if folder.parent != FOLDER:
        training = provenance.recalled(storage.load(folder, training=True), data)
        np.testing.assert_array_equal(training.data.labels, mvml_jax.load(TABLE, id="id", labels="p:r").labels)
