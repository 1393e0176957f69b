"""The report, against SciPy, scikit-learn and worked examples."""

import html.parser
import itertools
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, f1_score, label_ranking_average_precision_score, roc_auc_score

import mvml_jax
from mvml_jax import Dataset, Fitted, Method
from mvml_jax.cli.main import main
from mvml_jax.data.demo import demo
from mvml_jax.report import breakdown, cases, comparisons, curves, figures, scores, significance, trends
from mvml_jax.report.typesetting import Number, ReportTable
from mvml_jax.study import records

ODD = "=1+<script>$x_{</script>|[a]&"
BASE = demo(200)
DATA = Dataset.from_arrays(
    BASE.views, BASE.truth, present=BASE.present, label_names=[ODD, *BASE.label_names[1:]], name="pictures"
)


class Noisy(Method):
    """Least squares on the second view, with noise in the weights."""

    noise: float = 0.0
    penalty: float = 30.0

    def fit_one(self, views, run):
        rows = run.split.train[run.split.present[run.split.train, 1]]
        x = views[1][rows]
        weights = np.linalg.solve(x.T @ x + self.penalty * np.eye(32), x.T @ run.split.labels[rows])
        curve = [{"epoch": epoch, "loss": 1 / epoch} for epoch in (1, 2)]
        return Fitted(run, weights + self.noise * run.generator().standard_normal(weights.shape), 0.2, curve=curve)

    def predict(self, state, batch):
        return batch.views[1] @ state


METHODS = {"good": Noisy(), ODD: Noisy(noise=0.1), "prior": "prior"}


def evaluate(out, methods=METHODS, **options):
    return mvml_jax.evaluate(DATA, methods, out=out, **{"folds": 4} | options)


def table(report, title):
    (path,) = report.with_name("report_files").glob(f"*-{title}*.csv")
    return pd.read_csv(path, index_col=0)


def only_case(*folders):
    ((case,),), _ = cases.collect(folders)
    return case


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    results = evaluate(folder / "results", seeds=2)
    assert main(["report", str(folder / "results"), f"--out={folder}/report.html"]) == 0
    return folder / "results", folder / "report.html", results


def test_the_page_is_self_contained_and_names_stay_text(study):
    tags, sources, texts = set(), [], []
    parser = html.parser.HTMLParser()
    parser.handle_data = texts.append
    parser.handle_starttag = lambda tag, given: (
        tags.add(tag),
        sources.extend(value for name, value in given if name in ("src", "href")),
    )
    parser.feed(study[1].read_text())
    assert ODD in texts and not tags & {"script", "link", "iframe"}
    assert len(sources) == 5 and all(source.startswith("data:image/png") for source in sources)
    files = study[1].with_name("report_files")
    assert all(path.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for path in files.glob("*.png"))
    assert f"'{ODD}" in table(study[1], "test_scores").index


def test_latex_and_markdown_escape_names_and_mark_the_best():
    one = ReportTable("T", [("name", ["[a_b]\n100% \\ <i>|"]), ("score", [Number(0.5, 0.25, best=True)])])
    escaped = r"{[}a\_b{]} 100\% \textbackslash{} \textless{}i\textgreater{}\textbar{}"
    assert rf"{escaped} & \textbf{{0.500 $\pm$ 0.250}} \\" in one.latex()
    assert r"| \[a\_b\] 100% \\ \<i\>\| | **0.500 ± 0.250** |" in one.markdown()


def test_means_and_t_tests_follow_from_the_runs(study):
    folder, report, results = study
    runs = np.array([result.metrics["average_precision"].runs for result in results.results])
    shown = table(report, "test_scores")
    assert_allclose(shown["row-wise AP"], runs.mean(axis=1), rtol=1e-6)
    assert_allclose(shown["row-wise AP std"], runs.std(axis=1, ddof=1), rtol=1e-6)
    for (_, cells), best in zip(next(scores.of_case(only_case(folder))).columns[2:4], (max, min), strict=True):
        assert [cell for cell in cells if cell.best] == [best(cells, key=lambda cell: cell.value)]
    first, *others = runs.reshape(3, 4, 2).mean(axis=2)
    tests = table(report, "good_against")
    assert_allclose(tests["p"], [stats.ttest_rel(first, other).pvalue for other in others], rtol=1e-5)
    corrected = [np.mean(first - x) / np.sqrt((1 / 4 + 1 / 3) * np.var(first - x, ddof=1)) for x in others]
    assert_allclose(tests["corrected p"], 2 * stats.t.sf(corrected, 3), rtol=1e-5)
    (lower,) = comparisons.t_tests(only_case(folder), "prior", "one_error")
    assert dict(lower.columns)["papers' test"][0] == "loss" and tests["papers' test"]["prior"] == "win"


def test_equal_methods_tie():
    assert significance.paired_t_test(np.zeros(5), 0.25) == significance.Paired(0, 1, 1)
    assert significance.friedman_test(np.ones((4, 3))).p == 1


@pytest.mark.parametrize("block", [(1, 2, 2), (1, 2, 3), (1, 1, 2, 2)])
def test_friedmans_p_for_blocks_that_agree_equals_a_count_of_all_permutations(block):
    orders = list(itertools.permutations(block))
    agreeing = np.mean([first == second == third for first, second, third in itertools.product(orders, repeat=3)])
    assert significance.friedman_test(np.array([block] * 3, float)).p == pytest.approx(agreeing)


def test_the_friedman_test_follows_its_formula():
    losses = np.random.default_rng(0).random((14, 4)) + np.arange(4) / 5
    test, ranks = significance.friedman_test(losses), (losses.argsort().argsort() + 1).mean(axis=0)
    chi_square = 12 * 14 / (4 * 5) * (np.square(ranks).sum() - 4 * 25 / 4)
    assert_allclose([*test.ranks, test.statistic], [*ranks, 13 * chi_square / (14 * 3 - chi_square)])
    # The tabulated F(3, 39), and Nemenyi's 2.569 for four methods.
    assert_allclose([test.critical_value, test.critical_difference], [2.845, 2.569 * np.sqrt(20 / 84)], atol=1e-3)
    assert figures.indistinct([1, 1.5, 2.2, 2.4, 4], 1) == [(1, 1.5), (1.5, 2.4)]


def test_labels_patterns_and_views_equal_scikit_learns_figures(study):
    folder, report, _ = study
    runs = [run for run in records.load_all(folder) if run.method == "good" and run.seed == 0]
    tests = [records.load_test_rows(records.path_of(folder, run.name)) for run in runs]
    values = np.vstack([test.scores for test in tests])[np.concatenate([test.rows for test in tests]).argsort()]
    truth = BASE.truth[:, BASE.label_names.index("cow")]
    own = values[:, BASE.label_names.index("cow")]
    shown = table(report, "scores_of_good_for_each_label").loc["cow", ["support", "ROC AUC", "F1"]]
    assert_allclose(shown, [truth.sum(), roc_auc_score(truth, own), f1_score(truth, own > 0.2)], rtol=1e-5)
    pattern = (DATA.present == [True, True, False]).all(axis=1)
    rows = pattern & BASE.truth.any(axis=1)
    expected = [pattern.sum(), label_ranking_average_precision_score(BASE.truth[rows], values[rows])]
    assert_allclose(table(report, "scores_of_good_by_the_views").loc["view1, view2"], expected, rtol=1e-5)
    worth = table(report, "what_each_view")["worth"]
    assert worth["view1"] == worth["view3"] == 0 and worth["view2"] > 0.2


def test_the_curves_agree_with_scikit_learn():
    generator = np.random.default_rng(0)
    values = generator.random(3000)
    true = generator.random(3000) < values**2
    assert_allclose(np.mean(curves.precision_recall(true, values).y), average_precision_score(true, values), atol=5e-3)
    line = curves.calibration(true, values)
    assert_allclose([line.y, line.x], calibration_curve(true, values, n_bins=10))


def test_the_importances_name_each_labels_cause(tmp_path):
    features = np.random.default_rng(0).standard_normal((200, 4))
    names = {"label_names": ["up", "down"], "feature_names": (("a", "b", "c", "d"),)}
    data = Dataset.from_arrays(features, np.column_stack([features[:, 2] > 0, features[:, 0] < 0]), **names)
    mvml_jax.evaluate(data, "linear", folds=2, out=tmp_path)
    *_, shown = breakdown.details(only_case(tmp_path), None)
    firsts = {label: re.sub(r"[\d.]+, ", "", parts.split(";")[0]) for label, parts in shown.rows}
    assert firsts == {"up": "c (higher raises)", "down": "a (higher lowers)"}


def test_shards_repeats_and_bare_summaries_give_the_same_case(study, tmp_path):
    for shard in range(2):
        evaluate(tmp_path / f"shards/{shard}", seeds=2, shard=f"{shard}/2")
    (tmp_path / "bare").mkdir()
    shutil.copy(study[0] / "results.json", tmp_path / "bare")

    def figures_of(case):
        return {name: (run.metrics, run.validation, run.split_hash) for name, run in case.runs.items()}

    for folders in ([tmp_path / "shards"], [tmp_path / "bare"], [tmp_path, study[0]]):
        assert figures_of(only_case(*folders)) == figures_of(only_case(study[0]))


def test_different_splits_are_never_paired(tmp_path, capsys):
    evaluate(tmp_path / "a", Noisy())
    evaluate(tmp_path / "b", "prior", split_seed=1)
    command = ["report", str(tmp_path / "a"), str(tmp_path / "b"), f"--out={tmp_path}/report.html"]
    assert main(command) == 0 and "Not paired" in capsys.readouterr().err
    assert "split_seed=1" in (page := (tmp_path / "report.html").read_text()) and "Win / tie" not in page
    shutil.rmtree(tmp_path / "b/runs")
    stored = json.loads((tmp_path / "b/results.json").read_text())
    stored["config"]["split_seed"] = 0
    (tmp_path / "b/results.json").write_text(json.dumps(stored))
    assert main(command) == 2 and "different splits" in capsys.readouterr().err


def test_a_swept_method_enters_with_the_validated_setting(tmp_path):
    results = evaluate(tmp_path, [Noisy(), "prior"], sweep={"noise": [0.01, 0.0], "penalty": [10, 100]})
    case = only_case(tmp_path)
    assert case.contenders[0].summary("average_precision") == results.chosen[0].metrics["average_precision"]
    assert next(scores.of_case(case)).rows[0][0] == "Noisy, chosen in each split"
    assert len(list(trends.sweeps(case, "average_precision"))) == 2


def test_published_figures_stand_apart_and_need_the_same_rule(study, tmp_path):
    command = ["report", str(study[0]), f"--out={tmp_path}/report.html", f"--published={tmp_path}/theirs.csv"]
    (tmp_path / "theirs.csv").write_text("data_set,method,empty_rows,ranking_loss\npict,GOOD,skip,0.1\n")
    assert main(command) == 0
    shown = table(tmp_path / "report.html", "beside").loc["1-RL ↑", ["good (measured)", "GOOD (published)"]]
    assert_allclose(shown, [1 - study[2].results[0].metrics["ranking_loss"].mean, 0.9], rtol=1e-6)
    (tmp_path / "theirs.csv").write_text("data_set,method,empty_rows,ranking_loss\npict,GOOD,count,0.1\n")
    (tmp_path / "report_files/mine.tex").write_text("mine")
    assert main(command) == 0 and "--empty_rows=count" in (tmp_path / "report.html").read_text()
    assert not list(tmp_path.glob("report_files/*beside*")) and (tmp_path / "report_files/mine.tex").exists()


def test_bad_input_gets_one_line_and_overwrites_nothing(study, tmp_path, capsys):
    (tmp_path / "mine.html").write_text("mine")
    out = f"--out={tmp_path}/new.html"
    for arguments, message in [
        ([str(study[0]), f"--out={tmp_path}/mine.html"], "is not a report"),
        ([str(tmp_path), out], "no results"),
        ([str(study[0]), out, "--reference=god"], "Did you mean 'good'"),
        ([str(study[0]), out, "--metric=speed"], "Unknown metric"),
    ]:
        assert main(["report", *arguments]) == 2 and message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
