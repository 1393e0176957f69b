"""docs/serving.md, whose last example must run without this package."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from saved_models import FOLDER, TABLE
from test_tutorials import DOCS

import mvml_jax


def test_an_exported_model_runs_without_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    *exporting, serving = re.findall(r"```python\n(.*?)```", (DOCS / "serving.md").read_text(), re.DOTALL)
    page = {}
    exec("".join(exporting), page)
    program = f"import sys\nsys.modules['mvml_jax'] = sys.modules['flax'] = None\n{serving}\nnp.save('served', served)"
    subprocess.run([sys.executable, "-c", program], check=True)
    np.testing.assert_allclose(np.load("served.npy"), page["scores"], atol=1e-6)


@pytest.mark.parametrize("name", ["dcl", "prior", "auto"])
def test_the_prediction_is_a_pure_function(name):
    model = mvml_jax.Classifier.load(FOLDER / name)
    data = mvml_jax.load(TABLE, layout=model.layout_)
    arguments = model.encode(data)
    exported = jax.export.export(jax.jit(model.predict_encoded))(*arguments)
    np.testing.assert_allclose(exported.call(*arguments), model.predict_proba(data), atol=1e-5)
