"""Independent pieces of work, one to a core."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import threadpoolctl

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def on_all_cores(work: Callable[[Item], Outcome], items: Iterable[Item], wanted: bool = True) -> list[Outcome]:
    """`work` for each item, side by side if `wanted`. It gains only where a library releases the interpreter."""
    from mvml_jax.training.placement import cores

    if len(items := list(items)) < 2 or not wanted:
        return [work(item) for item in items]
    pool, context = ThreadPoolExecutor(cores()), contextvars.copy_context()
    with one_blas_thread():
        try:
            return list(pool.map(lambda item: context.copy().run(work, item), items))
        finally:
            pool.shutdown(cancel_futures=True)


def one_blas_thread(wanted: bool = True) -> contextlib.AbstractContextManager[Any]:
    """On small matrices BLAS threads gain little, and beside other threads their spinning costs up to tenfold."""
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which can be limited only once it is loaded.

    return threadpoolctl.threadpool_limits(1, "blas") if wanted else contextlib.nullcontext()
