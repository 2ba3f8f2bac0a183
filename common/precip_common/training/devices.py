"""Where arrays live: the mesh, the sharding policy and the other hosts."""

import os
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from precip_common.errors import InputError
from precip_common.files import cache_dir

AXIS = "data"
SMALLEST_SHARDED = 4096  # gathering a smaller array costs more than keeping copies
SHARING_DELAY = 30.0  # seconds that a network file system may take to show a new file


def make_mesh(count: int | None = None) -> Mesh:
    """One data axis over every device of every host, or over the first `count`."""
    return Mesh(np.array(jax.devices()[:count]), (AXIS,))


def replicated(mesh: Mesh) -> NamedSharding:
    """A whole copy on every device."""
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


def use_compilation_cache() -> None:
    """Keeps compiled programs on disk, so that only the first process compiles them."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_dir() / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def join_hosts(coordinator: str, processes: int | None, process: int | None) -> None:
    """Joins a run on several hosts. With `auto`, JAX asks SLURM, MPI or the TPU pod.

    The first host listens at `JAX_COORDINATOR_BIND_ADDRESS`, or else at `coordinator` alone.
    """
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
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator,
        )


def require_shared(folder: Path) -> None:
    """Refuses, on every host, a `folder` in which some host does not see the first one's files."""
    if jax.process_count() == 1:
        return
    number = multihost_utils.broadcast_one_to_all(np.random.default_rng().integers(2**31))
    token = folder / f".shared-{number}"
    if jax.process_index() == 0:
        folder.mkdir(parents=True, exist_ok=True)
        token.touch()
    multihost_utils.sync_global_devices("token")
    deadline = time.monotonic() + SHARING_DELAY
    while not (seen := token.exists()) and time.monotonic() < deadline:
        time.sleep(0.2)
    blind = np.flatnonzero(~multihost_utils.process_allgather(np.array(seen)))
    if jax.process_index() == 0:
        token.unlink()
    if len(blind):
        raise InputError(
            f"Process {blind[0]} does not see the files that process 0 writes in the workdir. Give "
            "every host the same --workdir on a shared file system, such as NFS or a gcsfuse mount."
        )
