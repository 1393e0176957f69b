"""Compiling the loop's three programs, side by side and once for each shape."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp

from mvml_jax import products
from mvml_jax.jobs.runtime import Effort
from mvml_jax.training import delivery, steps
from mvml_jax.training.feed import Block
from mvml_jax.training.placement import Placement, size_of

# The bytes of weights times the steps of a run that one core trains in a second or two.
_BRIEF_RUN = 8e8
# The bytes of weights from which a step is mostly matrix products.
_LARGE_NETWORK = 4e6


class Programs:
    """`steps.start`, `steps.advance` and `steps.review` for a group. A call waits for its own compilation."""

    def __init__(self, place: Placement, shapes: Any, views: Any, resident: bool, total_steps: int) -> None:
        weights, context, chunk, validation = shapes
        state = place.abstract(jax.eval_shape(steps.start, weights, context))
        weights, context = place.abstract((weights, context))
        whole = tuple(jax.ShapeDtypeStruct(shape, jnp.float32, sharding=place.sharding()) for shape in views)
        features, widths = (whole, None) if resident else (None, [shape[1] for shape in views])
        chunk, validation = (delivery.abstract(place, block, widths) for block in (chunk, validation))

        def advance(state: steps.State, context: steps.Context, chunk: Block, features: Any) -> Any:
            return steps.advance(state, context, delivery.spread(place, chunk), features, total_steps=total_steps)

        def review(state: steps.State, context: steps.Context, validation: Block, features: Any) -> Any:
            return steps.review(state, context, delivery.spread(place, validation), features)

        brief = size_of(shapes[0]) * total_steps < _BRIEF_RUN
        programs: list[tuple[str, Any, tuple[Any, ...], int, Effort]] = [
            ("advance", advance, (state, context, chunk, features), 3, "less" if brief else "full"),
            ("review", review, (state, context, validation, features), 3, "least" if brief else "full"),
            ("start", steps.start, (weights, context), 2, "least"),
        ]
        self.traced, self.compiled = {}, {}
        pool = ThreadPoolExecutor()
        # Tracing holds the interpreter and compiling does not, so the largest program goes first.
        for name, function, arguments, own, effort in programs:
            program = place.program(function, own, len(arguments) - own, effort)
            with products.rounding(not brief and place.span == 1 and size_of(shapes[0]) >= _LARGE_NETWORK):
                self.traced[name] = program.trace(*arguments)
            self.compiled[name] = pool.submit(self.traced[name].lower().compile)
        pool.shutdown(wait=False)

    def start(self, *arguments: Any) -> Any:
        return self.compiled["start"].result()(*arguments)

    def advance(self, *arguments: Any) -> Any:
        return self.compiled["advance"].result()(*arguments)

    def review(self, *arguments: Any) -> Any:
        return self.compiled["review"].result()(*arguments)

    def memory(self) -> int:
        """The most bytes that one device needs for a call, by the compiler's count, or 0 if it keeps none."""
        counts = filter(None, (program.result().memory_analysis() for program in self.compiled.values()))
        return max(
            (
                c.argument_size_in_bytes + c.output_size_in_bytes - c.alias_size_in_bytes + c.temp_size_in_bytes
                for c in counts
            ),
            default=0,
        )


def compiled_for(
    place: Placement,
    weights: Any,
    context: steps.Context,
    chunk: Block,
    validation: Block,
    views: tuple[tuple[int, ...], ...],
    resident: bool,
    total_steps: int,
) -> Programs:
    """The programs for runs whose arrays are shaped like these, and whose views have these shapes."""
    leaves, structure = jax.tree.flatten((weights, context, chunk, validation))
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return _cached(place, structure, shapes, views, resident, total_steps, jax.default_matmul_precision.value)


@functools.lru_cache(maxsize=32)
def _cached(
    place: Placement, structure: Any, shapes: Any, views: Any, resident: bool, total_steps: int, precision: Any
) -> Programs:
    return Programs(place, jax.tree.unflatten(structure, shapes), views, resident, total_steps)
