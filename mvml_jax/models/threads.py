"""Independent pieces of host work, one to a core."""

import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def on_all_cores(work: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    """`work` for each item, in order. It gains only where a library releases the interpreter."""
    from mvml_jax.training.placement import cores

    pool = ThreadPoolExecutor(cores())
    try:
        context = contextvars.copy_context()
        return list(pool.map(lambda item: context.copy().run(work, item), items))
    finally:
        pool.shutdown(cancel_futures=True)
