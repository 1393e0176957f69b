"""Study folders outlive releases: those of every format resume, whatever has happened to their methods since."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from saved_models import TABLE
from sklearn.metrics import roc_auc_score

import mvml_jax
from mvml_jax import Fitted, InputError, Method
from mvml_jax.data.demo import demo
from mvml_jax.models.networks.mlp import MLP
from mvml_jax.report import cases
from mvml_jax.study import records

FIXTURES = Path(__file__).parent / "fixtures"
SAVED_AT = 3
DATA = demo(200)


def evaluate(out, settings, method="mlp", folds=2, **options):
    data = mvml_jax.load(TABLE, id="id", labels="p:r")
    return mvml_jax.evaluate(data, {"mlp": method}, split="holdout", folds=folds, settings=settings, out=out, **options)


def with_fields(base, name, **fields):
    return type(name, (base,), {"__module__": __name__, "__annotations__": dict.fromkeys(fields, float), **fields})


@pytest.mark.parametrize("method", [MLP, with_fields(MLP, "MLP", new=1.0, newer=0.0)])
@pytest.mark.parametrize("fixture", ["study", "study_v2_independent"])
def test_a_stored_study_keeps_its_run_and_continues_its_checkpoint(fixture, method, tmp_path):
    """Each fixture has a finished run, and a second that a signal stopped after three of its six epochs."""
    expected = json.loads((FIXTURES / fixture / "expected.json").read_text())
    out = shutil.copytree(FIXTURES / fixture / "folder", tmp_path / "Project [2024]")
    (result,) = evaluate(out, expected["settings"], method()).results
    assert result.finished == 2
    log = [json.loads(line) for line in (out / "log.jsonl").read_text().splitlines()]
    assert [(line["split"], line["epoch"]) for line in log] == [(1, epoch) for epoch in range(SAVED_AT + 1, 7)]
    losses = [epoch["loss"] for record in records.load_all(out) for epoch in record.curve]
    assert losses == pytest.approx(expected["losses"], rel=5e-3)


def test_a_first_format_study_refuses_other_splits(tmp_path):
    out = shutil.copytree(FIXTURES / "study/folder", tmp_path / "out")
    with pytest.raises(InputError, match="duplicates was independent and is now grouped"):
        evaluate(out, {}, "prior", duplicates="grouped")


def test_runs_on_splits_that_the_options_no_longer_give_are_reported_and_never_mixed(tmp_path):
    """This fixture's rows were stratified by another rule than today's."""
    out = shutil.copytree(FIXTURES / "study_v2/folder", tmp_path / "out")
    with pytest.raises(InputError, match="other splits"):
        evaluate(out, {}, "prior")
    ((case,),), _ = cases.collect([out])
    assert [(row.name, len(row.finished)) for row in case.methods] == [("mlp", 1)]


class Counted(Method):
    power: float = 1.0
    fits = []  # noqa: RUF012

    def fit_one(self, views, run):
        self.fits.append(self)
        return Fitted(run, run.split.labels[run.split.train].mean(axis=0))

    def predict(self, state, batch):
        return np.tile(state, (len(batch.present), 1))


def trained(method, out, **options):
    Counted.fits.clear()
    results = mvml_jax.evaluate(DATA, method, folds=2, out=out, **options)
    return len(Counted.fits), [result.method for result in results.results], results


def test_runs_are_reused_when_a_method_gains_a_setting_and_not_when_it_changes(tmp_path):
    wider = with_fields(Counted, "Counted", new=1.0)
    assert trained(Counted(), tmp_path)[:2] == (2, ["Counted"])
    assert trained(wider(), tmp_path)[:2] == (0, ["Counted"])
    assert trained(wider(), tmp_path, sweep={"new": [1, 2]})[:2] == (2, ["Counted"] * 2)
    assert trained(with_fields(Counted, "Counted", power=3.0)(), tmp_path)[:2] == (2, ["Counted"] * 3)
    count, names, results = trained(type("Counted", (Counted,), {"revision": 2})(), tmp_path)
    assert (count, names) == (2, ["Counted"] + ["Counted (revision 1)"] * 3)
    assert [choice.method for choice in results.chosen] == ["Counted (revision 1)"]
    ((case,),), _ = cases.collect([tmp_path])
    assert {row.name: len(row.runs) for row in case.methods} == {"Counted": 2, "Counted (revision 1)": 2}


def test_shards_from_before_and_after_a_new_setting_are_one_row(tmp_path):
    trained(Counted(), tmp_path / "a", shard="0/2")
    trained(with_fields(Counted, "Counted", new=1.0)(), tmp_path / "b", shard="1/2")
    trained(with_fields(Counted, "Counted", power=3.0)(), tmp_path / "c")
    ((case,),), _ = cases.collect([tmp_path])
    assert {row.name: len(row.runs) for row in case.contenders} == {"Counted power=1.0": 2, "Counted power=3.0": 2}
    assert all(map(case.test_rows, case.runs.values()))


def test_a_run_file_that_was_cut_short_is_trained_again(tmp_path):
    before = trained(Counted(), tmp_path)[2]
    path = tmp_path / before.results[0].runs[0]["file"]
    path.write_bytes(path.read_bytes()[:2000])
    count, _, after = trained(Counted(), tmp_path)
    assert count == 1 and after.results == before.results


def test_first_format_runs_get_back_the_rows_that_their_metrics_over_labels_dropped(tmp_path):
    generator = np.random.default_rng(0)
    known, scores = generator.random((60, 2)) < 0.7, generator.random((60, 2), np.float32)
    labels = known & (generator.random((60, 2)) < 0.5)
    ranked = (known & ~labels).any(axis=1)
    figures, counts = {"macro_auc": 0.0, "coverage": 0.25}, {"test_without_known_negative": int((~ranked).sum())}
    record = dataclasses.asdict(records.Record("m-0", "m", {}, {}, 0, "", 0, metrics=figures, counts=counts))
    del record["revision"], record["options"]
    arrays = {"rows": np.arange(60), "present": np.ones((60, 1), bool), "thresholds": np.full(2, 0.5)}
    path = tmp_path / "run.npz"
    np.savez(path, record=json.dumps(record), scores=scores, labels=labels, known=known & ranked[:, None], **arrays)
    expected = np.mean([roc_auc_score(labels[mask, at], scores[mask, at]) for at, mask in enumerate(known.T)])
    assert [records.load(path).metrics[name] for name in figures] == pytest.approx([expected, 0.25])
