"""Adds a saved-model fixture in the present format: `python tests/saved_models.py METHOD ...`.

The fixtures show that models saved by an earlier version still open and score alike, so none is ever replaced.
"""

import sys
from pathlib import Path

import numpy as np

import mvml_jax
from mvml_jax.estimator.storage import FORMAT_VERSION
from mvml_jax.models import registry

FOLDER = Path(__file__).parent / "fixtures" / "models"
TABLE = FOLDER / "table.csv"
SMALL = {"hidden": 4, "embedding": 4, "epochs": 20, "learning_rate": 0.02}


def write_model(name):
    method, newest = registry.create(name), FOLDER.with_name(f"models_{FORMAT_VERSION}")
    folder = newest / f"{name}-{method.revision}"
    if folder.exists():
        sys.exit(f"{folder} exists. A fixture is never replaced: raise the method's revision, or the format's version.")
    # `site` is read as text, so that an encoder is saved too.
    data = mvml_jax.load(TABLE, id="id", labels="p:r", views={"a": "a*", "b": "b*"}, text="site", candidates=True)
    settings = {key: SMALL[key] for key in SMALL.keys() & registry.settings_of(method)}
    model = mvml_jax.Classifier(name, settings=settings).fit(data)
    model.save(folder)
    np.savetxt(folder / "expected.csv", model.predict_proba(data), "%.6f", ",")


if __name__ == "__main__":
    for method in sys.argv[1:]:
        write_model(method)
