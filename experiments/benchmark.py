"""Time every feature, from Python and from the command line, on generated data of several sizes.

python experiments/benchmark.py --only 'fit *' 'read csv'

Each measurement has a process and an empty compile cache of its own. Its peak memory includes the set-up.
"""

import fnmatch
import math
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
from benchmark_cases import CASES, Size

from mvml_jax.cli.main import guarded, new_parser
from mvml_jax.errors import unknown_name

_QUICK_SECONDS, _QUICK_REPEATS = 0.01, 50
_SLOW_SECONDS = 15


def processor_seconds() -> float:
    """Of this process and of its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


CLOCKS = {"wall": time.perf_counter, "processor": processor_seconds}


def measure(name: str, size: Size, clock: str) -> tuple[float, float, float]:
    """The seconds of a first call and, unless that was slow, of a repeat; and the peak memory in GB."""
    with tempfile.TemporaryDirectory() as folder:
        # JAX is already imported here, so the variable reaches only the commands that a case starts.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = cache = f"{folder}/cache"
        jax.config.update("jax_compilation_cache_dir", cache)
        call = CASES[name][0](size, Path(folder))

        def seconds() -> float:
            began = CLOCKS[clock]()
            call()
            return CLOCKS[clock]() - began

        first = seconds()
        again = seconds() if first < _SLOW_SECONDS else math.nan
        if again < _QUICK_SECONDS:
            again = statistics.median(seconds() for _ in range(_QUICK_REPEATS))
    who = resource.RUSAGE_CHILDREN if name.startswith("mvml") else resource.RUSAGE_SELF
    return first, again, resource.getrusage(who).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def main(argv: Sequence[str]) -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="cases; * is a wildcard")
    parser.add_argument("--quick", action="store_true", help="only each case's first size")
    parser.add_argument("--clock", choices=list(CLOCKS), default="wall", help="processor suits a shared machine")
    flags = parser.parse_args(argv)
    for pattern in flags.only:
        if not fnmatch.filter(CASES, pattern):
            raise unknown_name("case", pattern, CASES)
    print("| case | rows x labels x views | first, s | again, s | peak, GB |\n| --- | --- | --- | --- | --- |")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for name, (_, sizes) in CASES.items():
            if any(fnmatch.fnmatch(name, pattern) for pattern in flags.only):
                for size in sizes[:1] if flags.quick else sizes:
                    first, again, peak = fresh.submit(measure, name, size, flags.clock).result()
                    shape = f"{size.rows:,} x {size.labels:,} x {size.views}"
                    print(f"| {name} | {shape} | {first:.3g} | {again:.3g} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    sys.exit(guarded(lambda: main(sys.argv[1:])))
