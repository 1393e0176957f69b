"""Measure the figures of docs/review.md, by reviews whose verdicts come from a known truth.

python experiments/review_study.py --figure=docs/figures/review_errors.png DATA/real/lidc.csv.gz [more files]

A table has `id`, `part` (train or test) and perhaps `group`. Its `y_*` columns are the given labels and its `t_*` the
truth, which answers the batches and scores the results. Where it is unknown, the answer is "unsure". The comparison
needs `pip install cleanlab`.
"""

import argparse
import dataclasses
import math
import sys
import time
from pathlib import Path
from typing import Any

import matplotlib.figure
import numpy as np
import pandas as pd
from cleanlab.multilabel_classification.rank import get_label_quality_scores_per_class
from sklearn.metrics import average_precision_score, f1_score
from tabulate import tabulate

from mvml_jax import Classifier
from mvml_jax.cli.main import guarded, new_parser


@dataclasses.dataclass(frozen=True)
class Part:
    """The training or the test rows of a table. NaN is an unknown truth."""

    features: pd.DataFrame
    given: pd.DataFrame
    truth: np.ndarray
    groups: pd.Series | None

    @classmethod
    def of(cls, table: pd.DataFrame, name: str) -> "Part":
        rows = table[table["part"] == name]
        features = rows.filter(regex="^(?!y_|t_|id$|group$|part$)")
        return cls(features, rows.filter(regex="^y_"), rows.filter(regex="^t_").to_numpy(float), rows.get("group"))

    @property
    def wrong(self) -> np.ndarray:
        return abs(self.given.to_numpy(float) - self.truth) == 1


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One review: its row of the table, and the errors found after each verdict in our order and in cleanlab's."""

    row: dict[str, Any]
    ours: np.ndarray
    cleanlab: np.ndarray


def tested(model: Classifier, test: Part) -> dict[str, float]:
    """Scores against the test rows' truth. mAP is over the labels with three true rows and a false one."""
    known, true = ~np.isnan(test.truth), test.truth == 1
    scores, flagged = model.predict_proba(test.features), model.predict(test.features)[known]
    columns = [(own[rows], score[rows]) for own, score, rows in zip(true.T, scores.T, known.T, strict=True)]
    return {
        "micro-F1": f1_score(true[known], flagged),
        "mAP": np.mean([average_precision_score(*pair) for pair in columns if 3 <= pair[0].sum() < len(pair[0])]),
        "predicted / true": flagged.sum() / true.sum(),
    }


def false_label_precision(model: Classifier, train: Part) -> float:
    """The average precision with which the confidence finds the false ones among the given positives."""
    positive = (train.given.to_numpy() == 1) & ~np.isnan(train.truth)
    false = train.wrong[positive]
    return average_precision_score(false, -model.label_confidence_[positive]) if false.any() else math.nan


def cleanlab_order(model: Classifier, train: Part) -> np.ndarray:
    """All entries, the least trusted first, from the model's own held-out scores."""
    listed = [np.flatnonzero(row == 1).tolist() for row in train.given.to_numpy()]
    return np.argsort(get_label_quality_scores_per_class(listed, model.held_out_proba_), axis=None)


def simulate(path: Path, flags: argparse.Namespace) -> Outcome:
    """Fit on the training part, and answer one batch after another."""
    table = pd.read_csv(path)
    train, test = Part.of(table, "train"), Part.of(table, "test")
    texts = [name for name in train.features if name.startswith("text")]
    model = Classifier(candidates=flags.candidates, text=texts or None, random_state=flags.seed)
    model.fit(train.features, train.given, groups=train.groups)
    before, first_precision = tested(model, test), false_label_precision(model, train)
    theirs = train.wrong.ravel()[cleanlab_order(model, train)[: flags.batches * flags.batch]]

    ours: list[bool] = []
    filled = []
    batch, seconds = model.audit(batch=flags.batch), 0.0
    for _ in range(flags.batches):
        entries = batch["row"] - 1, train.given.columns.get_indexer(batch["label"])
        ours.extend(train.wrong[entries])
        filled.append(batch.assign(verdict=["?" if np.isnan(own) else int(own) for own in train.truth[entries]]))
        start = time.process_time()
        batch = model.review(filled[-1]).audit(batch=flags.batch)
        seconds = max(seconds, time.process_time() - start)

    row = {
        "set": path.name.split(".")[0],
        "found": sum(ours),
        "cleanlab": theirs.sum(),
        "left": train.wrong.sum() - sum(ours),
        "interval": "{:,} to {:,}".format(*batch.attrs["interval"]),
        **{name: f"{before[name]:.3f} to {after:.3f}" for name, after in tested(model, test).items()},
        "first AP": first_precision,
        "CPU s a batch": seconds,
    }
    if flags.refit:
        model.fit(train.features, train.given, groups=train.groups, reviewed=filled)
        row |= {f"refit: {name}": value for name, value in tested(model, test).items()}
    return Outcome(row, np.cumsum([0, *ours]), np.cumsum([0, *theirs]))


def draw(outcomes: list[Outcome], path: str) -> None:
    """Errors found against verdicts, in a panel for each set."""
    columns = min(3, len(outcomes))
    rows = math.ceil(len(outcomes) / columns)
    figure = matplotlib.figure.Figure((3 * columns, 2.6 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for panel, outcome in zip(panels, outcomes, strict=False):
        panel.axline((0, 0), slope=1, color="0.8", linewidth=1, label="an error in every entry")
        panel.plot(outcome.ours, color="#1a5fb4", label="mvml audit --batch")
        panel.plot(outcome.cleanlab, color="#c64600", linestyle="--", label="cleanlab's order")
        panel.set(title=outcome.row["set"], xlim=(0, len(outcome.ours) - 1), ylim=(0, len(outcome.ours) - 1))
        panel.spines[["top", "right"]].set_visible(False)
    for panel in panels[len(outcomes) :]:
        panel.remove()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("verdicts")
    figure.supylabel("errors found")
    figure.savefig(path, dpi=110)


def run(flags: argparse.Namespace) -> None:
    outcomes = [simulate(path, flags) for path in flags.tables]
    total = {name: sum(outcome.row[name] for outcome in outcomes) for name in ("found", "cleanlab")}
    rows = [*(outcome.row for outcome in outcomes), {"set": "all"} | total]
    print(tabulate(rows, headers="keys", tablefmt="github", floatfmt=".3f"))
    if flags.figure:
        draw(outcomes, flags.figure)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--batch", type=int, default=50, help="the entries in a batch")
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--candidates", action="store_true", help="fit with --candidates")
    parser.add_argument("--refit", action="store_true", help="also test a new fit with all the verdicts")
    parser.add_argument("--figure", metavar="FILE", help="where to draw the errors found")
    return guarded(lambda: run(parser.parse_args()))


if __name__ == "__main__":
    sys.exit(main())
