"""Time `mvml fit` on generated data from disk and from memory, and measure its peak memory.

python experiments/large_data.py --folder=DIR -- --method=mlp --epochs=1

The data is written to the folder once, as .npy files and as Parquet: 8 GB at the default size. Linux only.
"""

import functools
import itertools
import math
import os
import re
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from mvml_jax.cli import main as cli

SOURCES = ("memory", "npy", "npy_uncached", "parquet")
_PART_ROWS = 250_000


def write(folder: Path, rows: int, width: int, labels: int) -> None:
    """Normal features, and labels that a small random network gives them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    generator = np.random.default_rng(0)
    first, second = (generator.standard_normal(shape, np.float32) for shape in [(width, 32), (32, labels)])
    (folder / "table").mkdir(parents=True)
    features = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (rows, width))
    marks = np.lib.format.open_memmap(folder / "y.npy", "w+", np.int8, (rows, labels))
    names = [f"x{at}" for at in range(width)] + [f"y{at}" for at in range(labels)]
    for start in range(0, rows, _PART_ROWS):
        x = generator.standard_normal((min(_PART_ROWS, rows - start), width), np.float32)
        y = np.tanh(x @ first / width**0.5 * 2) @ second + generator.standard_normal((len(x), labels)) > 5
        features[start : start + len(x)], marks[start : start + len(x)] = x, y
        table = pa.table([*x.T, *y.T.astype(np.int8)], names)
        pq.write_table(table, folder / f"table/part-{start // _PART_ROWS}.parquet")


def measure(folder: Path, source: str, flags: Sequence[str]) -> str:
    """One line of the table. It needs a process of its own."""
    from mvml_jax.data import disk
    from mvml_jax.jobs.job import Job
    from mvml_jax.training import placement, programs

    if source == "memory":
        disk.MOST_IN_MEMORY, placement._RESIDENT_SHARE = sys.maxsize, math.inf
    if source == "npy_uncached":
        threading.Thread(target=_keep_uncached, args=[folder / "x.npy"], daemon=True).start()
    starts, epochs, advance = [], [], programs.Programs.advance

    def timed(*arguments: Any) -> Any:
        starts.append(time.perf_counter())
        return advance(*arguments)

    Job.log = lambda *arguments: epochs.append(arguments[-1])  # type: ignore[method-assign, assignment]
    programs.Programs.advance = timed  # type: ignore[method-assign, assignment]
    data = [folder / "table", "y*"] if source == "parquet" else [folder / "x.npy", folder / "y.npy"]
    began = time.perf_counter()
    if cli.main(["fit", f"--data={data[0]}", f"--labels={data[1]}", f"--out={folder / 'model'}", *flags]):
        sys.exit(f"The fit from {source} failed.")
    whole = time.perf_counter() - began
    # The first chunks wait for the compiler, and then run ahead of the device.
    epoch = np.diff(starts[2:]).mean() * len(starts) / len(epochs) if epochs else math.nan
    score = epochs[-1]["validation_average_precision"] if epochs else math.nan
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
    return f"| {source} | {peak:.2f} | {epoch:.1f} | {whole:.0f} | {score:.4f} |"


def _keep_uncached(path: Path) -> None:
    """Drop a file from the system's cache every two seconds, as if memory could hold little of it."""
    with path.open("rb") as file:
        while True:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            time.sleep(2)


def main(argv: Sequence[str]) -> None:
    parser = cli.new_parser(__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="where the data is, or is to be written")
    parser.add_argument("--size", type=int, nargs=3, default=[4_000_000, 200, 20], help="rows, features and labels")
    parser.add_argument("--sources", nargs="*", choices=SOURCES, default=SOURCES)
    own = list(itertools.takewhile(lambda word: word != "--", argv))
    flags = parser.parse_args(own)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        if not (flags.folder / "x.npy").exists():
            apart.submit(write, flags.folder, *flags.size).result()
        print("| source | peak GB | seconds for an epoch | seconds in all | validation average precision |")
        print("| --- | --- | --- | --- | --- |")
        for line in apart.map(functools.partial(measure, flags.folder, flags=argv[len(own) + 1 :]), flags.sources):
            print(line, flush=True)


if __name__ == "__main__":
    sys.exit(cli.guarded(lambda: main(sys.argv[1:])))
