"""The devices that JAX has in this process, and compiling for them."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

import jax

from mvml_jax.errors import InputError

Effort: TypeAlias = Literal["full", "less", "least"]
"""How hard XLA optimises for a CPU. "less" halves the compiling, and a large step takes up to half as long again;
"least" compiles in about a third of the time, and runs up to three times as long."""

_sparing = contextvars.ContextVar("sparing", default=False)

_NO_GPU = ("", "-1", "none", "void", "nodevfiles")


def refuse_unseen_gpu() -> None:
    """Stop a job that was granted a GPU and would run on the CPU."""
    if jax.default_backend() != "cpu" or _chosen_cpu():
        return
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "ROCR_VISIBLE_DEVICES"):
        if name not in os.environ:
            continue
        if os.environ[name].strip().lower() in _NO_GPU:
            return
        raise InputError(
            f"This job was granted a GPU ({name}={os.environ[name]}), but JAX sees only the CPU. Install the build "
            'for your driver, such as pip install "jax[cuda13]", or set JAX_PLATFORMS=cpu to run on the CPU.'
        )


def _chosen_cpu() -> bool:
    return bool(jax.config.values["jax_platforms"] == "cpu")


def jit(function: Callable[..., Any], effort: Effort = "full", **options: Any) -> Any:
    """`jax.jit`, with less `effort` on a CPU for a program that would run for less time than it takes to compile.

    On a GPU, programs use cuBLAS as it comes: generating and timing kernels for each product more than doubles the
    compiling, to speed a step by a tenth.
    """
    return jax.jit(function, compiler_options=_compiler_options(effort) or None, **options)


@contextlib.contextmanager
def sparingly(wanted: bool) -> Iterator[None]:
    """In this block, and if `wanted`, `sparing_jit` functions will see little data and be compiled in haste."""
    token = _sparing.set(wanted)
    try:
        yield
    finally:
        _sparing.reset(token)


def sparing_jit(function: Callable[..., Any], effort: Effort = "least") -> Any:
    """`jit`, with this `effort` inside `sparingly`. It may be a decorator, and may be called under a transformation."""
    nested, compiled = jax.jit(function), functools.cache(functools.partial(jit, function))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        # Only the outermost program may have options.
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
            return nested(*arguments)
        return compiled(effort if _sparing.get() else "full")(*arguments)

    return call


@functools.cache
def _compiler_options(effort: Effort) -> dict[str, Any]:
    if jax.default_backend() == "gpu":
        return {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
    if jax.default_backend() != "cpu" or effort == "full":
        return {}
    options = {"xla_backend_optimization_level": int(effort == "less"), "xla_cpu_use_fusion_emitters": False}
    if effort == "least":
        options["xla_cpu_parallel_codegen_split_count"] = 1
    try:
        jax.jit(lambda: (), compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA drops its switches in time.
        return {"xla_backend_optimization_level": options["xla_backend_optimization_level"]}
    return options


def describe_devices() -> str:
    """The devices in use, such as "2 x NVIDIA H100"."""
    kind, count = jax.local_devices()[0].device_kind, jax.device_count()
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return (f"{count} x {kind}" if count > 1 else kind) + hosts
