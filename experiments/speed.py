"""Training speed beside a PyTorch baseline, on one machine, with the same widths, batch size and epochs.

python experiments/speed.py --data_dir=DATA --baseline="python torch_baseline.py"
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import tabulate

from mvml_jax.cli.main import guarded, new_parser

SIZES = ["--set=hidden=512", "--set=batch_size=128", "--set=patience=0"]
# Each job's data file, its runs, and the flags that give it the baseline's rows, damage and embedding.
JOBS = {
    "dcl": (
        "multiview/corel5k_four_view.mat",
        10,
        ["--fold_file={folder}/multiview/corel5k_four_view_folds.mat", "--set=embedding=512"],
    ),
    "rehc": (
        "multilabel/bibtex.mat",
        5,
        ["--split=holdout", "--duplicates=independent", "--noise=50", "--set=embedding=128"],
    ),
}
HEADER = ["job", "program", "ms for an epoch of one run", "speed-up", "process, s", "speed-up", "AP on true labels"]


def timed(command: Sequence[str], **environment: str) -> tuple[float, str]:
    """The wall time of a whole process, and its standard output."""
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def seconds_per_run_epoch(log: Path) -> float:
    """The log's throughput, from the end of the first epoch to the end of the last.

    It includes validation and any pause between groups. Runs that end their first epoch together are not counted.
    """
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    warm = next(at for at, line in enumerate(lines) if line["epoch"] > 1) - 1
    return (lines[-1]["seconds"] - lines[warm]["seconds"]) / (len(lines) - 1 - warm)


def compare(method: str, flags: argparse.Namespace) -> list[list[str]]:
    """The baseline, then ours with an empty compile cache, then ours again."""
    file, runs, protocol = JOBS[method]
    data, runs = str(Path(flags.data_dir, file)), flags.runs or runs
    whole, output = timed([*shlex.split(flags.baseline), method, data, f"--runs={runs}", f"--epochs={flags.epochs}"])
    theirs = json.loads(output.splitlines()[-1])
    figures = [("PyTorch", theirs["seconds_per_run_epoch"], whole, theirs["validation_average_precision"])]
    command = [sys.executable, "-m", "mvml_jax", "evaluate", f"--data={data}", f"--method={method}", *SIZES]
    command += [f"--folds={runs}", f"--epochs={flags.epochs}", *(f.format(folder=flags.data_dir) for f in protocol)]
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            out = Path(folder, cache)
            seconds, _ = timed([*command, f"--out={out}"], JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")
            (result,) = json.loads((out / "results.json").read_text())["results"]
            epoch = seconds_per_run_epoch(out / "log.jsonl")
            figures.append((f"ours, {cache} cache", epoch, seconds, result["metrics"]["average_precision"]["mean"]))
    _, their_epoch, _, _ = figures[0]
    return [
        [method, name, f"{1e3 * epoch:.1f}", f"{their_epoch / epoch:.1f}", f"{s:.1f}", f"{whole / s:.1f}", f"{ap:.3f}"]
        for name, epoch, s, ap in figures
    ]


def main(argv: Sequence[str]) -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--data_dir", required=True, metavar="DIR", help="holds multiview/ and multilabel/")
    parser.add_argument("--baseline", required=True, metavar="COMMAND", help="starts the PyTorch baseline")
    parser.add_argument("--method", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--epochs", type=int, default=60, help="2 or more")
    parser.add_argument("--runs", type=int, help="default: 10 for dcl, 5 for rehc")
    flags = parser.parse_args(argv)
    rows = [row for method in flags.method for row in compare(method, flags)]
    print(tabulate.tabulate(rows, HEADER, "github", disable_numparse=True))


if __name__ == "__main__":
    sys.exit(guarded(lambda: main(sys.argv[1:])))
