"""A small training run as a program: worker.py WORKDIR [COORDINATOR PROCESSES PROCESS].

It kills itself in the middle of saving the step that DIE_AT names.
"""

import os
import signal
import sys
from dataclasses import dataclass, field

import grain
import jax
import jax.numpy as jnp
import numpy as np
from orbax.checkpoint import StandardCheckpointHandler

from precip_common.settings import SystemSettings, TrainSettings
from precip_common.training.devices import join_hosts
from precip_common.training.run import Run
from precip_common.training.stage import Stage


@dataclass(frozen=True)
class Model:
    width: int = 64


@dataclass(frozen=True)
class Settings(SystemSettings):
    system: str = "test"
    model: Model = field(default_factory=Model)


def loss(params, batch, key, step):
    x = batch["x"] + 0.1 * jax.random.normal(key, batch["x"].shape)
    return {"loss": jnp.mean((x @ params["w"] - batch["x"]) ** 2, -1)}


def train(workdir):
    data = grain.MapDataset.range(1000).map(
        lambda index: {"x": np.random.default_rng(index).standard_normal(64, "float32")}
    )
    settings = TrainSettings(12, 5, 0.02, validate_every=4, validation_examples=7, fsdp=True)
    stage = Stage("fit", settings, lambda _: {"w": jnp.zeros((64, 64))}, loss, data, data[900:])
    return Run(workdir, Settings()).fit(stage)


if __name__ == "__main__":
    save = StandardCheckpointHandler.async_save

    async def save_or_die(self, directory, *args, **kwargs):
        if f"latest/{os.environ.get('DIE_AT')}" in str(directory):
            os.kill(os.getpid(), signal.SIGKILL)
        return await save(self, directory, *args, **kwargs)

    StandardCheckpointHandler.async_save = save_or_die
    if len(sys.argv) > 2:
        join_hosts(sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    train(sys.argv[1])
