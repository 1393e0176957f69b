"""This process's JAX: the compile cache, the devices, and other hosts."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import platformdirs

from mvml_jax.errors import InputError

_CACHE_BYTES = 2**31
_NO_GPU = ("", "-1", "none", "void", "nodevfiles")


@functools.cache
def configure() -> None:
    """Turn on the persistent compile cache, unless the user has set one, and check the device."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("mvml_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _refuse_unseen_gpu()


def _refuse_unseen_gpu() -> None:
    if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"] == "cpu":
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


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` for a network's programs. On a GPU they use cuBLAS as it comes.

    Generating and timing kernels for each product more than doubles the compiling, to speed a step by a tenth.
    """
    quick = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
    return jax.jit(function, compiler_options=quick if jax.default_backend() == "gpu" else None, **options)


def describe_devices() -> str:
    """The devices in use, such as "2 x NVIDIA H100"."""
    kind, count = jax.local_devices()[0].device_kind, jax.device_count()
    hosts = f" on {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    return (f"{count} x {kind}" if count > 1 else kind) + hosts


def join_hosts(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Join the other hosts of this job. With no arguments, JAX finds a Slurm job or a TPU pod by itself."""
    # JAX's pre-emption service would swallow the SIGTERM on which the job saves and exits.
    jax.config.update("jax_enable_preemption_service", False)
    given = [value is not None for value in (coordinator, processes, process)]
    if any(given) and not all(given):
        raise InputError("Give --coordinator, --processes and --process together, or none of them.")
    try:
        if coordinator:
            jax.distributed.initialize(
                coordinator,
                processes,
                process,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
            )
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise InputError(f"Could not join the other hosts: {error} See --coordinator.") from error
