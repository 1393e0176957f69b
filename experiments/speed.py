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
        ["--fold_file={folder}/multiview/corel5k_four_view_folds.mat", "--set=embedding=512", "--set=impute=false"],
    ),
    "rehc": (
        "multilabel/bibtex.mat",
        5,
        ["--split=holdout", "--duplicates=independent", "--noise=50", "--set=embedding=128"],
    ),
}
HEADER = ["job", "figure", "PyTorch", "ours", "speed-up"]
SHORT_EPOCHS = 2


def timed(command: Sequence[str], **environment: str) -> tuple[float, str]:
    """The wall time of a whole process, and its standard output."""
    began = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - began, done.stdout


def compare(method: str, flags: argparse.Namespace) -> list[list[str]]:
    """The baseline, then ours. Our extra epoch is the difference between a long job and a short one, both warm."""
    file, runs, protocol = JOBS[method]
    data, runs = str(Path(flags.data_dir, file)), flags.runs or runs
    whole, output = timed([*shlex.split(flags.baseline), method, data, f"--runs={runs}", f"--epochs={flags.epochs}"])
    theirs = json.loads(output.splitlines()[-1])
    command = [sys.executable, "-m", "mvml_jax", "evaluate", f"--data={data}", f"--method={method}", *SIZES]
    command += [f"--folds={runs}", *(flag.format(folder=flags.data_dir) for flag in protocol)]
    with tempfile.TemporaryDirectory() as folder:
        _, short, cold, warm = (
            timed(
                [*command, f"--epochs={epochs}", f"--out={folder}/{at}"], JAX_COMPILATION_CACHE_DIR=f"{folder}/cache"
            )[0]
            for at, epochs in enumerate([SHORT_EPOCHS] * 2 + [flags.epochs] * 2)
        )
        (result,) = json.loads(Path(folder, "3", "results.json").read_text())["results"]
    times = {
        "ms for an extra epoch of one run": (
            1e3 * theirs["seconds_per_run_epoch"],
            1e3 * (warm - short) / runs / (flags.epochs - SHORT_EPOCHS),
        ),
        "s for the job, empty compile cache": (whole, cold),
        "s for the job, warm cache": (whole, warm),
    }
    precisions = theirs["validation_average_precision"], result["metrics"]["average_precision"]["mean"]
    rows = [[name, f"{other:.1f}", f"{ours:.1f}", f"{other / ours:.2f}"] for name, (other, ours) in times.items()]
    rows.append(["AP on true labels", *(f"{precision:.3f}" for precision in precisions), ""])
    return [[f"{method}, {runs} run(s)", *row] for row in rows]


def main(argv: Sequence[str]) -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--data_dir", required=True, metavar="DIR", help="holds multiview/ and multilabel/")
    parser.add_argument("--baseline", required=True, metavar="COMMAND", help="starts the PyTorch baseline")
    parser.add_argument("--method", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--epochs", type=int, default=60, help=f"more than {SHORT_EPOCHS}")
    parser.add_argument("--runs", type=int, help="default: 10 for dcl, 5 for rehc")
    flags = parser.parse_args(argv)
    if flags.epochs <= SHORT_EPOCHS:
        parser.error(f"--epochs must be more than {SHORT_EPOCHS}.")
    rows = [row for method in flags.method for row in compare(method, flags)]
    print(tabulate.tabulate(rows, HEADER, "github", disable_numparse=True))


if __name__ == "__main__":
    sys.exit(guarded(lambda: main(sys.argv[1:])))
