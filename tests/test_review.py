"""The review loop, from Python and from the command line."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score, f1_score
from test_decisions import Given
from test_review_noise import noisy

import mvml_jax
from mvml_jax import Classifier, Dataset, InputError
from mvml_jax.cli.main import main
from mvml_jax.data.protocols import Protocol
from mvml_jax.noise.verdicts import Verdicts

GIVEN, SCORES, TRUTH = noisy("uniform", 600)
NAMES = [f"y_{letter}" for letter in "abcdefgh"]
FLAGS = ["--data=table.csv", "--labels=y_*", "--id=id", "--ignore=note"]


def answered(batch, names=NAMES):
    return batch.assign(verdict=TRUTH[batch["row"] - 1, [names.index(name) for name in batch["label"]]].astype(int))


def entries(batch):
    return set(zip(batch["row"], batch["label"], strict=True))


def fitted(labels=GIVEN, **options):
    return Classifier(Given(), **options).fit(SCORES, pd.DataFrame(labels, columns=NAMES))


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    about = {"id": [f"{at:05}" for at in range(600)], "note": [f"=note {at},\nmore é" for at in range(600)]}
    frame = pd.concat(
        [pd.DataFrame(about), pd.DataFrame(SCORES).add_prefix("x"), pd.DataFrame(GIVEN * 1, columns=NAMES)], axis=1
    )
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def filled(table):
    assert main(["audit", *FLAGS, "--method=prior", "--batch=12", "--show=note", "--out=batch.csv"]) == 0
    return answered(pd.read_csv("batch.csv", dtype={"id": str}))


def verdicts_of(batch, source="table.csv", **options):
    options = {"labels": "y_*", "id": "id", "ignore": "note"} | options
    return mvml_jax.load(source, reviewed=batch, **options).verdicts.table()


def expected(batch):
    table = np.column_stack([batch["row"] - 1, [*map(NAMES.index, batch["label"])], batch["given"], batch["verdict"]])
    return table[np.lexsort(table.T[1::-1])]


def test_verdicts_reach_batches_scores_and_thresholds():
    model, seen = fitted(), set()
    _, scores, truth = noisy("uniform", 2000, seed=1)
    before = model.predict(scores), model.predict_proba(scores)
    for _ in range(4):
        batch = model.audit(batch=50)
        assert len(entries(batch) - seen) == 50 and batch["verdict"].isna().all()
        assert_array_equal(batch["given"], answered(batch)["given"])
        seen |= entries(batch)
        assert model.review(answered(batch)) is model
    assert batch.attrs["interval"][0] < batch.attrs["remaining"] < batch.attrs["interval"][1]
    assert not seen & entries(model.audit())
    assert f1_score(truth, model.predict(scores), average="micro") > f1_score(truth, before[0], average="micro")
    assert abs(model.predict(scores).sum() / truth.sum() - 1) < 0.15
    assert average_precision_score(truth, model.predict_proba(scores)) == pytest.approx(
        average_precision_score(truth, before[1])
    )
    assert_allclose(model.held_out_proba_, model.predict_proba(SCORES), rtol=1e-5)
    assert_array_equal(pickle.loads(pickle.dumps(model)).audit(batch=9)["key"], model.audit(batch=9)["key"])


def test_an_objective_is_met_against_the_truth():
    model = fitted(objective="precision=0.5")
    before = TRUTH[model.predict(SCORES) == 1].mean()
    for _ in range(4):
        model.review(answered(model.audit(batch=50)))
    assert before < 0.42 and TRUTH[model.predict(SCORES) == 1].mean() == pytest.approx(0.5, abs=0.06)


def test_a_saved_model_goes_on_with_its_verdicts(tmp_path):
    model = fitted()
    model.review(answered(model.audit(batch=30))).save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model", Given(), data=SCORES)
    assert_array_equal(loaded.predict_proba(SCORES), model.predict_proba(SCORES))
    pd.testing.assert_frame_equal(loaded.audit(batch=20), model.audit(batch=20))
    turned = Classifier.load(tmp_path / "model", Given(), data=SCORES[::-1]).label_confidence_
    assert_allclose(turned[::-1], model.label_confidence_, atol=0.01)
    with pytest.raises(InputError, match="lacks 1 of"):
        Classifier.load(tmp_path / "model", Given(), data=SCORES[1:])


def test_entries_passed_over_are_not_asked_again_and_those_not_reached_are():
    model = fitted()
    batch, before = model.audit(batch=10), model.predict_proba(SCORES)
    assert_array_equal(model.review(batch).predict_proba(SCORES), before)
    model.review(batch.assign(verdict=[np.nan, np.nan, batch["given"][2], *[np.nan] * 7]))
    again = entries(model.audit(batch=400))
    assert not again & entries(batch[:3]) and again >= entries(batch[3:])


def test_lists_of_positives_stay_lists_however_many_zeros_are_confirmed():
    model = fitted(np.where(GIVEN & TRUTH, 1, np.nan))
    batches = []
    for _ in range(2):
        batches.append(answered(model.audit(batch=600)))
        model.review(batches[-1])
    assert sum(((own["verdict"] == 0) & own["given"].isna()).sum() for own in batches) > (GIVEN & TRUTH).sum() / 5
    refitted = Classifier(Given()).fit(
        SCORES, pd.DataFrame(np.where(GIVEN & TRUTH, 1, np.nan), columns=NAMES), reviewed=batches
    )
    assert refitted._training.fitted.run.split.positives_only
    assert_allclose(refitted.predict_proba(SCORES), model.predict_proba(SCORES), atol=1e-4)


def test_verdicts_on_test_rows_reach_no_model(tmp_path):
    data = Dataset.from_arrays(SCORES, GIVEN, truth=TRUTH)
    [split] = Protocol(split="holdout", folds=1).splits(data)

    def scored(rows):
        verdicts = Verdicts.of([(row, at, GIVEN[row, at], TRUTH[row, at]) for row in rows for at in range(8)])
        own = Dataset.from_arrays(SCORES, GIVEN, truth=TRUTH, verdicts=verdicts)
        [seen] = Protocol(split="holdout", folds=1).splits(own)
        assert not seen.known[seen.test].any() and not len(seen.verdicts.among(seen.test))
        assert_array_equal(
            seen.labels[np.intersect1d(rows, seen.train).astype(int)],
            TRUTH[np.intersect1d(rows, seen.train).astype(int)],
        )
        [result] = mvml_jax.evaluate(own, Given(), split="holdout", folds=1).results
        return {name: summary.mean for name, summary in result.metrics.items()}

    plain, train = scored([]), scored(split.train[:60])
    assert scored(split.test) == plain and scored([*split.train[:60], *split.test]) == train
    assert train["calibration_error"] < plain["calibration_error"] / 2


def test_the_loop_on_the_command_line(table, capsys):
    assert main(["fit", *FLAGS, "--method=prior", "--out=model"]) == 0
    audit = ["audit", "--data=table.csv", "--model=model", "--batch=20", "--show=note"]
    assert main([*audit, "--out=1.csv"]) == 0
    first = pd.read_csv("1.csv", dtype={"id": str})
    assert list(first) == ["row", "id", "label", "given", "verdict", "confidence", "row_labels", "note", "key"]
    assert first["note"].tolist() == [f"'=note {row - 1}, more é" for row in first["row"]]
    assert "five fits" in capsys.readouterr().err
    answered(first).to_csv("1.csv", index=False)
    assert main([*audit, "--out=1.csv"]) == 2 and "holds verdicts" in capsys.readouterr().err
    assert main([*audit, "--reviewed=1.csv", "--out=2.xlsx"]) == 0
    said, second = capsys.readouterr(), answered(pd.read_excel("2.xlsx", engine="openpyxl"))
    errors = (answered(first)["verdict"] != first["given"]).sum()
    assert re.match(rf"20 verdicts have found {errors} errors. About \d+ errors remain", said.out)
    assert "five fits" not in said.err and not entries(first) & entries(second)
    second.to_excel("2.xlsx", index=False)

    both = ["--reviewed", "1.csv", "2.xlsx"]
    plain = Classifier.load("model").predict_proba(table)
    assert main(["correct", "--data=table.csv", *both, "--out=right.csv"]) == 0
    assert main(["fit", "--data=table.csv", "--model=model", *both, "--out=told"]) == 0
    assert main(["fit", *FLAGS, "--method=prior", *both, "--out=again"]) == 0
    for name in ("told", "again"):
        assert Classifier.load(name).predict_proba(table).mean() < plain.mean()
        assert main(["audit", *FLAGS, "--data=right.csv", f"--model={name}", "--batch=99", "--out=3.csv"]) == 0
        assert not entries(pd.read_csv("3.csv")) & (entries(first) | entries(second))
    assert main(["audit", *FLAGS, "--data=right.csv", "--model=model"]) == 2
    assert "have changed since the fit" in capsys.readouterr().err
    evaluate = ["evaluate", *FLAGS, "--method=prior", "--folds=2", "--out=study"]
    assert main([*evaluate, *both]) == 0 and main(evaluate) == 2


def test_verdicts_survive_a_spreadsheet_and_a_sorted_table(table, filled):
    saved = filled.assign(id=filled["id"].astype(int), verdict=filled["verdict"].map({1: "Yes", 0: " no"}), mine="é")
    saved.iloc[::-1, ::-1].rename(columns=str.upper).to_csv("saved.csv", sep=";", encoding="cp1252", index=False)
    assert_array_equal(verdicts_of("saved.csv"), expected(filled))
    table[::-1].to_csv("sorted.csv", index=False)
    assert_array_equal(verdicts_of("saved.csv", "sorted.csv"), expected(filled.assign(row=601 - filled["row"])))
    table.rename(columns=str.upper).to_csv("upper.csv", index=False)
    assert_array_equal(verdicts_of(filled, "upper.csv", labels="Y_*"), expected(filled))
    assert_array_equal(verdicts_of(filled[["id", "label", "verdict"]]), expected(filled))


def test_rows_without_ids_are_known_by_their_features():
    batch = answered(fitted().audit(batch=9))
    turned = Classifier(Given()).fit(SCORES[::-1], pd.DataFrame(GIVEN[::-1], columns=NAMES), reviewed=batch)
    assert_array_equal(turned._training.data.verdicts.table(), expected(batch.assign(row=601 - batch["row"])))
    with pytest.raises(InputError, match="no row has the features"):
        Classifier(Given()).fit(SCORES / 2, pd.DataFrame(GIVEN, columns=NAMES), reviewed=batch)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("id", "nobody", "id 'nobody'.*differs from its key"),
        ("label", "y_z", "label 'y_z'.*edited"),
        ("verdict", "x", "verdict is 'x'"),
        ("verdict", 2, "verdict is '2'"),
        ("key", "k12", "key 'k12' was edited"),
    ],
)
def test_an_edited_line_is_refused_by_name(filled, column, value, message):
    filled = filled.astype(object)
    filled.loc[3, column] = value
    with pytest.raises(InputError, match=f"entry 4 .*{message}"):
        verdicts_of(filled)


def test_verdicts_that_no_longer_fit_are_refused_by_name(table, filled):
    line = filled.assign(verdict=filled["given"])[:1]
    row, label = line["row"][0] - 1, line["label"][0]
    changes = {
        "no row has this id": table.drop(row),
        "no such label": table.rename(columns={label: "y_new"}),
        "and is now": table.assign(**{label: 1 - table[label]}),
        "now has the id": table.assign(id=np.roll(table["id"], 1)),
    }
    for message, changed in changes.items():
        changed.to_csv("changed.csv", index=False)
        with pytest.raises(InputError, match=f"id '{row:05}', label '{label}'.*{message}"):
            verdicts_of(line, "changed.csv")
    with pytest.raises(InputError, match="contradicts"):
        verdicts_of([line, line.assign(verdict=1 - line["verdict"])])
    with pytest.raises(InputError, match="is not a batch"):
        verdicts_of("table.csv")
