"""The precision that networks run in, and running jobs on this host's devices."""

import collections
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Params = Any  # a tree of arrays
AMD_WITHOUT_BFLOAT16 = ("gfx8", "gfx900", "gfx906", "gfx10")
RESIDENT_MODELS = 8  # the latest ones' weights stay on the devices
JOBS_PER_DEVICE = 8  # in one batch; the paper's decoder then takes 48 frames at once
_LEAN: dict[str, Any] = {  # XLA's options on a CPU
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # saves a third of the memory
    "xla_disable_hlo_passes": "constant_folding",  # which takes seconds on a large grid
}


def compute_dtype() -> Any:
    """bfloat16 where the hardware has it (TPUs, Ampere, MI100 and later), otherwise float32."""
    backend = jax.default_backend()
    modern = backend == "tpu"
    if backend == "gpu":
        kind = str(jax.local_devices()[0].compute_capability)  # "8.6", or "gfx90a" under ROCm
        amd = kind.startswith("gfx")
        modern = not kind.startswith(AMD_WITHOUT_BFLOAT16) if amd else float(kind) >= 8
    return jnp.bfloat16 if modern else jnp.float32


def prediction_devices() -> list[Any]:
    """Those that forecasts run on."""
    return jax.local_devices()


@dataclass(frozen=True, eq=False)
class Program:
    """`jax.jit` with the compiler's options for forecasts. Within another trace, call `nested`."""

    function: Callable[..., Any]
    static: tuple[int, ...] = ()
    optimised: bool = True

    @functools.cached_property
    def nested(self) -> Any:
        """With no options, which only the outermost function may have."""
        return jax.jit(self.function, static_argnums=self.static)

    @functools.cached_property
    def unoptimised(self) -> Program:
        """One that a CPU compiles in half the time, and runs four times as long."""
        return replace(self, optimised=False)

    @functools.cached_property
    def jitted(self) -> Any:
        """Made on first use, since the options depend on the backend."""
        options = _LEAN | ({} if self.optimised else {"xla_backend_optimization_level": 0})
        known = {name: x for name, x in options.items() if _is_option(name, x)}
        return jax.jit(self.function, static_argnums=self.static, compiler_options=known)

    def __call__(self, *args: Any) -> Any:
        return self.jitted(*args)


@functools.cache
def _is_option(name: str, value: Any) -> bool:
    """For this backend, in this release of XLA, which drops options without notice."""
    if jax.default_backend() == "cpu":
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})
            return True
    return False


@contextlib.contextmanager
def compiling_ahead(sharding: Any) -> Iterator[Callable[..., Any]]:
    """Gives `ahead(program, *args)`, which compiles in the background until the block ends.

    It returns the shapes of the results, as on `sharding`, to serve as later calls' arguments.
    """
    with ThreadPoolExecutor(os.cpu_count()) as pool:

        def ahead(program: Program, *args: Any) -> Any:
            traced = program.jitted.trace(*args)
            pool.submit(traced.lower().compile)  # a failure shows when the program is called
            return jax.tree.map(lambda x: x.update(sharding=sharding), traced.out_info)

        yield ahead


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
            copies[device] = _uploaded(shared, device)
        running.append(function(copies[device], jax.device_put(job, device)))
        if len(running) > len(devices):
            yield jax.device_get(running.popleft())
    while running:
        yield jax.device_get(running.popleft())


def in_batches(function: Callable[..., Any], shared: Any, jobs: Iterable[Any]) -> Iterator[Any]:
    """`on_devices` for many small jobs: `function` maps over a batch, which the devices share.

    Jobs in a row with equal shapes join a batch. A result may differ in its last digits from that
    of the same job alone.
    """
    mesh = Mesh(np.array(prediction_devices()), ("job",))
    shared = _uploaded(shared, NamedSharding(mesh, PartitionSpec()))
    for _, alike in itertools.groupby(jobs, lambda job: jax.tree.map(np.shape, job)):
        while batch := list(itertools.islice(alike, JOBS_PER_DEVICE * mesh.size)):
            padded = batch + batch[-1:] * (-len(batch) % mesh.size)
            stacked = jax.tree.map(lambda *rows: np.stack(rows), *padded)
            stacked = jax.device_put(stacked, NamedSharding(mesh, PartitionSpec("job")))
            yield from np.asarray(function(shared, stacked))[: len(batch)]


@dataclass(frozen=True)
class _Arrays:
    """Equal for the very same arrays. It holds them, so that their ids cannot be used again."""

    ids: tuple[int, ...]
    arrays: list[np.ndarray] = field(compare=False)


@functools.lru_cache(RESIDENT_MODELS)
def _copies(arrays: _Arrays) -> dict[Any, list[jax.Array]]:
    return {}


def _uploaded(tree: Any, where: Any) -> Any:
    """`jax.device_put`, but only once for arrays that cannot change, as loaded weights cannot."""
    arrays, structure = jax.tree.flatten(tree)
    if not arrays or not all(isinstance(x, np.ndarray) and not x.flags.writeable for x in arrays):
        return jax.device_put(tree, where)
    copies = _copies(_Arrays(tuple(map(id, arrays)), arrays))
    if where not in copies:
        copies[where] = jax.device_put(arrays, where)
    return jax.tree.unflatten(structure, copies[where])
