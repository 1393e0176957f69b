"""A study folder of format 1, with one finished run and one checkpoint, still resumes.

`python tests/test_stored_study.py` writes the fixture. Replace it only when old folders may stop opening.
"""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from saved_models import TABLE

import mvml_jax
from mvml_jax.errors import Interrupted
from mvml_jax.jobs.job import Job
from mvml_jax.study import records

FOLDER = Path(__file__).parent / "fixtures" / "study"
SAVED_AT = 3


def evaluate(out, folds, settings):
    data = mvml_jax.load(TABLE, id="id", labels="p:r")
    return mvml_jax.evaluate(data, "mlp", split="holdout", folds=folds, settings=settings, out=out)


def test_a_stored_study_keeps_its_run_and_continues_its_checkpoint(tmp_path):
    expected = json.loads((FOLDER / "expected.json").read_text())
    out = shutil.copytree(FOLDER / "folder", tmp_path / "out")
    (result,) = evaluate(out, 2, expected["settings"]).results
    assert result.finished == 2
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    assert [(line["split"], line["epoch"]) for line in log] == [(1, epoch) for epoch in range(SAVED_AT + 1, 7)]
    losses = [epoch["loss"] for record in records.load_all(out) for epoch in record.curve]
    assert losses == pytest.approx(expected["losses"], rel=5e-3)


def write():
    shutil.rmtree(FOLDER, ignore_errors=True)
    settings = evaluate(FOLDER / "whole", 2, {"hidden": 4, "epochs": 6, "learning_rate": 0.05}).results[0].settings
    losses = [epoch["loss"] for record in records.load_all(FOLDER / "whole") for epoch in record.curve]
    (FOLDER / "expected.json").write_text(json.dumps({"settings": settings, "losses": losses}, indent=1) + "\n")
    shutil.rmtree(FOLDER / "whole")

    def stop(job, method, run, record):
        job.signals.stopping = record["epoch"] == SAVED_AT

    evaluate(FOLDER / "folder", 1, settings)
    with mock.patch.object(Job, "log", stop), pytest.raises(Interrupted):
        evaluate(FOLDER / "folder", 2, settings)
    for name in ("log.jsonl", ".lock"):
        (FOLDER / "folder" / name).unlink(missing_ok=True)


if __name__ == "__main__":
    write()
