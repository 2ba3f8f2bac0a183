"""The precision that networks run in, and running jobs on this host's devices."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

Params = Any  # a tree of arrays


def compute_dtype() -> Any:
    """bfloat16 where the hardware has it (TPUs, and GPUs from Ampere on), otherwise float32."""
    backend = jax.default_backend()
    modern = backend == "gpu" and float(jax.local_devices()[0].compute_capability) >= 8
    return jnp.bfloat16 if modern or backend == "tpu" else jnp.float32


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
