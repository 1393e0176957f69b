"""Measure the figures of docs/auto.md. Each study prints one Markdown table.

python experiments/auto_study.py --study=ablation --data=DATA/multilabel/enron.mat --noise=150
python experiments/auto_study.py --study=memory
"""

import argparse
import dataclasses
import resource
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import average_precision_score
from tabulate import tabulate

import mvml_jax
from mvml_jax import metrics
from mvml_jax.cli.main import guarded, new_parser
from mvml_jax.data.dataset import Dataset
from mvml_jax.data.protocols import Protocol
from mvml_jax.data.splits import Run, Split
from mvml_jax.jobs import compile_cache
from mvml_jax.models import registry, reviewing
from mvml_jax.models.auto.experts.kernel.expert import PARTS

Row: TypeAlias = dict[str, Any]


def measure(data: Dataset, split: Split, settings: Mapping[str, Any], audit: bool = False) -> Row:
    """Fit one split, and score its test rows against the truth."""
    truth = data.labels if data.truth is None else data.truth
    method, start, cpu = registry.create("auto", settings), time.perf_counter(), time.process_time()
    [fitted] = method.fit(data.views, [Run(split)])
    times = {"fit s": time.perf_counter() - start, "CPU s": time.process_time() - cpu}
    scores, wanted = method.scores(fitted.state, data.views, split.present, split.test), truth[split.test]
    held_out = method.held_out(data.views, fitted)[split.validation]
    row = {
        "validation AP": metrics.average_precision(held_out, split.labels[split.validation]),
        "AP": metrics.average_precision(scores, wanted),
        "ranking loss": metrics.ranking_loss(scores, wanted),
        "micro-F1": metrics.micro_f1(scores, wanted, threshold=fitted.thresholds),
        "calibration error": metrics.calibration_error(scores, wanted),
        "predicted / true labels": (scores > fitted.thresholds).sum() / wanted.sum(),
    }
    if audit:
        rows = np.setdiff1d(np.arange(len(data)), split.test)
        confidence = reviewing.noise_model(method, fitted.run, method.held_out(data.views, fitted)).confidence()
        false = ~truth[split.labels]
        row["false share"] = false.mean()
        row["AP of false candidates"] = average_precision_score(false, -confidence[split.labels[rows]])
    return {name: float(value) for name, value in (row | times).items()}


def cases(flags: argparse.Namespace, data: Dataset) -> Iterator[tuple[str, Dataset, Row]]:
    """Each case of a study: its name, its data and its settings."""
    yield "default", data, {}
    if flags.study == "ablation":
        yield from ((f"without {part}", data, {"without": part}) for part in PARTS)
    if flags.study == "members":
        yield "high effort", data, {"effort": "high"}
        for names in flags.members.split(","):
            yield f"the same, with {names}", data, {"effort": "high", "members": names}
    if flags.study == "switch":
        yield f"{flags.landmarks} landmarks", data, {"exact_rows": 16, "landmarks": flags.landmarks}
    if flags.study == "trusted":
        trusted = np.random.default_rng(0).permutation(len(data)) < flags.trusted
        yield f"{flags.trusted} trusted rows", dataclasses.replace(data, trusted=trusted), {}
    if flags.study == "lists":
        listed = data.labels & (np.random.default_rng(0).random(data.labels.shape) < 0.5)
        lists = dataclasses.replace(data, labels=listed, known=listed, truth=data.labels)
        yield "half of the positives listed", lists, {}
        yield "the same, with the prevalence", lists, {"prevalence": data.labels.mean()}


def generated(rows: int, width: int = 1000, labels: int = 300) -> Dataset:
    """Dense features and labels with 32 common causes, and about five positives a row."""
    generator = np.random.default_rng(0)
    to_features, to_labels = (generator.standard_normal((32, size), np.float32) / 32**0.5 for size in (width, labels))
    features, positive = np.empty((rows, width), np.float32), np.empty((rows, labels), bool)
    for block in np.array_split(np.arange(rows), rows // 10_000 + 1):
        causes = generator.standard_normal((len(block), 32), np.float32)
        features[block] = causes @ to_features + 2 * generator.standard_normal((len(block), width), np.float32)
        positive[block] = causes @ to_labels + 0.5 * generator.standard_normal((len(block), labels), np.float32) > 2.4
    return Dataset.from_arrays(features, positive)


def memory(rows: int) -> Row:
    """Fit on so many generated rows, with unknown labels and false candidates, and test on 5,000 more."""
    data = generated(rows + 10_000)
    protocol = Protocol(folds=1, train_fraction=rows / len(data), missing_labels=0.3, noise=50)
    row = measure(data, protocol.splits(data)[0], {})
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return {"rows": rows} | row | {"peak GB": kilobytes * 1024 / 1e9}


@compile_cache.in_use()
def run(flags: argparse.Namespace) -> None:
    table = [memory(flags.rows)] if flags.study == "memory" else []
    if not table:
        protocol = Protocol(
            fold_file=flags.fold_file,
            missing_views=flags.missing_views,
            missing_labels=flags.missing_labels,
            noise=flags.noise,
            duplicates="independent",
        )
        for name, data, settings in cases(flags, mvml_jax.load(flags.data)):
            splits = protocol.splits(data)[: flags.first]
            rows = [measure(data, split, settings, flags.study == "audit") for split in splits]
            table.append({"case": name} | {column: np.mean([row[column] for row in rows]) for column in rows[0]})
    print(tabulate(table, headers="keys", tablefmt="github", floatfmt=".4f"))


def main() -> int:
    parser = new_parser(__doc__)
    studies = ["default", "ablation", "members", "audit", "switch", "trusted", "lists", "memory"]
    parser.add_argument("--study", choices=studies, default="default")
    parser.add_argument("--data", default="demo", help="a file with complete labels, or with the truth")
    parser.add_argument("--fold_file")
    for name in ("missing_views", "missing_labels", "noise"):
        parser.add_argument(f"--{name}", type=float, default=0.0)
    parser.add_argument("--first", type=int, metavar="N", help="run only the first N splits")
    parser.add_argument("--members", default="dcl,rehc", help="members: the stacks to try")
    parser.add_argument("--landmarks", type=int, default=4096, help="switch: the number of landmarks")
    parser.add_argument("--trusted", type=int, default=50, help="trusted: the number of rows, test rows included")
    parser.add_argument("--rows", type=int, default=250_000, help="memory: the number of training rows")
    return guarded(lambda: run(parser.parse_args()))


if __name__ == "__main__":
    sys.exit(main())
