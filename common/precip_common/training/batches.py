"""Examples to sharded batches. The step is the position, so a run resumes on any host count."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grain
import jax
import numpy as np
from jax.sharding import Mesh

from precip_common.numerics.tiling import round_up
from precip_common.settings import TrainSettings
from precip_common.training.devices import batch_sharding
from precip_common.training.stage import Batch, Examples

AHEAD = 4  # batches that wait on the devices


def reading_threads() -> int:
    """One for each core that this process may use, and on a small machine some more for waiting."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(cores or 1, AHEAD)


def batches(
    examples: Examples, start: int, stop: int, settings: TrainSettings, mesh: Mesh
) -> Iterator[Batch]:
    """Examples `start` to `stop` as batches [part, example, ...]; each host reads only its rows.

    A batch is padded until it divides among the parts and the devices. Padding repeats a real
    example, so that it is harmless in any loss, and has a "weight" of 0. Threads read the examples
    of the next few batches, and send them to the devices, while a step runs.
    """
    padded = round_up(settings.batch, settings.accumulate * mesh.size)
    by_host = np.arange(padded).reshape(settings.accumulate, jax.process_count(), -1)
    slots = by_host[:, jax.process_index()]

    def read(first: int) -> Batch:
        count = min(settings.batch, stop - first)
        rows = list(each(examples.__getitem__, (first + slots.ravel() % count).tolist()))
        batch = {
            name: np.stack([row[name] for row in rows]).reshape(*slots.shape, *np.shape(value))
            for name, value in rows[0].items()
        }
        batch["weight"] = (slots < count).astype("float32")
        return jax.make_array_from_process_local_data(batch_sharding(mesh), batch)

    dataset = grain.MapDataset.range(start, stop, settings.batch).map(read)
    with ThreadPoolExecutor(threads := reading_threads()) as pool:
        each: Any = pool.map if threads > AHEAD else map  # each batch has a thread already
        yield from dataset.to_iter_dataset(grain.ReadOptions(AHEAD, prefetch_buffer_size=AHEAD))
