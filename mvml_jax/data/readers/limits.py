"""The largest data that the readers accept. Sizes are checked as files declare them, before any allocation."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

from mvml_jax.errors import InputError

MAX_SIDE = 20_000_000
MAX_CELLS = 2_000_000_000

_ALWAYS_FITS = 2**24
# A cell is held as the file gives it, as float32, and in the masks that checks make.
_BYTES_PER_CELL = 6


def check_size(what: str, shape: Sequence[int], stored: int | None = None, itemsize: int = 4) -> None:
    """Refuse a matrix past the limits or the memory. `stored` counts the entries of one that stays sparse."""
    cells = math.prod(map(int, shape)) if stored is None else stored
    size = " x ".join(f"{side:,}" for side in shape)
    if max(shape, default=0) > MAX_SIDE or cells > MAX_CELLS:
        raise InputError(
            f"{what} has the size {size}. The limits are {MAX_SIDE:,} rows or "
            f"columns and {MAX_CELLS:,} stored cells. Check the file, or use a part of it."
        )
    check_memory(f"{what}, of the size {size},", cells * (itemsize + _BYTES_PER_CELL))


def check_memory(what: str, size: float) -> None:
    """Refuse something that needs so many more bytes than this process can have."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise InputError(
            f"{what} needs about {size / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB is free. "
            "Check the file, use a part of it, or give the job more memory."
        )


def free_memory() -> int:
    """The bytes that this process may still take: the least that the machine, `ulimit` and its container allow."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *(limit - used.rss for limit in _container_limits())]
    if hasattr(process, "rlimit"):
        for kind, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, getattr(used, "data", 0))]:
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    return max(0, min(room))


def _container_limits() -> list[int]:
    """The limits of this process's control groups and of those above them, as Docker and Slurm set them."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for folder in (Path(group), *Path(group).parents):
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{folder}", name).read_text()))
    return limits
