"""Where arrays live: the mesh, the sharding policy, the precision and the other hosts."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from precip_common.files import cache_dir

AXIS = "data"
SMALLEST_SHARDED = 4096  # gathering a smaller array costs more than keeping copies


def compute_dtype() -> Any:
    """bfloat16 where the hardware has it (TPUs, and GPUs from Ampere on), otherwise float32."""
    backend = jax.default_backend()
    modern = backend == "gpu" and float(jax.local_devices()[0].compute_capability) >= 8
    return jnp.bfloat16 if modern or backend == "tpu" else jnp.float32


def make_mesh(count: int | None = None) -> Mesh:
    """One data axis over every device of every host, or over the first `count`."""
    return Mesh(np.array(jax.devices()[:count]), (AXIS,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh) -> NamedSharding:
    """For arrays [part, example, ...], where the parts are those of gradient accumulation."""
    return NamedSharding(mesh, PartitionSpec(None, AXIS))


def state_shardings(state: Any, mesh: Mesh, fsdp: bool) -> Any:
    """A copy of every array on each device or, with `fsdp`, a slice of its longest even axis."""

    def place(array: Any) -> NamedSharding:
        even = [axis for axis, length in enumerate(array.shape) if length % mesh.size == 0]
        if not fsdp or not even or array.size < SMALLEST_SHARDED:
            return replicated(mesh)
        longest = max(even, key=lambda axis: array.shape[axis])
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, AXIS))

    return jax.tree.map(place, state)


def prediction_devices() -> list[Any]:
    return jax.local_devices()


def on_devices(function: Callable[..., Any], shared: Any, jobs: Iterable[Any]) -> Iterator[Any]:
    """`function(shared, job)` as NumPy for each job in order, with this host's devices in turn.

    Every job runs the same program alone, so its result does not depend on the others or on the
    number of devices. Only one job more than there are devices is in memory at a time.
    """
    devices = prediction_devices()
    copies: dict[Any, Any] = {}
    running: collections.deque[Any] = collections.deque()
    for job, device in zip(jobs, itertools.cycle(devices)):
        if device not in copies:
            copies[device] = jax.device_put(shared, device)
        running.append(function(copies[device], jax.device_put(job, device)))
        if len(running) > len(devices):
            yield jax.device_get(running.popleft())
    while running:
        yield jax.device_get(running.popleft())


def use_compilation_cache() -> None:
    """Keeps compiled programs on disk, so that only the first process compiles them."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def join_hosts(coordinator: str, processes: int | None, process: int | None) -> None:
    """Joins a run on several hosts. With `auto`, JAX asks SLURM, MPI or the TPU pod."""
    # The preemption service would swallow SIGTERM; checkpoints already cover a lost host.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator == "auto":
        jax.distributed.initialize()
    else:
        jax.distributed.initialize(
            coordinator,
            processes,
            process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
