import dataclasses

import grain
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from precip_common.settings import TrainSettings
from precip_common.training.stage import Stage


@pytest.fixture(scope="session")
def regression():
    """Makes a stage that fits y = x[:64] by a 64x64 matrix, with noise from the step's key."""

    def example(index):
        x = np.random.default_rng(index).standard_normal(64, "float32")
        return {"x": x, "y": x}

    def make(noise=0.1, nan_from=10**6, **settings):
        def loss(params, batch, key, step):
            x = batch["x"] + noise * jax.random.normal(key, batch["x"].shape)
            error = jnp.mean((x @ params["w"] - batch["y"]) ** 2, -1)
            return {"loss": error * jnp.where(step >= nan_from, jnp.nan, 1)}

        base = TrainSettings(12, 6, 0.02, validate_every=4, validation_examples=7)
        return Stage(
            "fit",
            dataclasses.replace(base, **settings),
            lambda key: {"w": 0.1 * jax.random.normal(key, (64, 64))},
            loss,
            grain.MapDataset.range(10**6).map(example),
            grain.MapDataset.range(10**6, 10**6 + 7).map(example),
        )

    return make
