import dataclasses

import jax
import numpy as np
import pytest

import edgegeo_jax
from precip_common import open_sample
from precip_common.fields import Grid

START = np.datetime64("2020-06-01T12:00", "ns")


@pytest.fixture(scope="session")
def shipped():
    return edgegeo_jax.load()


@pytest.fixture(scope="session")
def with_terrain(shipped):
    """The shipped model with a random term for terrain, as if it had been trained with some."""
    params = jax.tree.map(np.copy, shipped.weights.params)
    kernel = params["diffusion"]["conditioner"]["terrain"]["term_0"]["kernel"]
    kernel[...] = np.random.default_rng(0).normal(size=kernel.shape)
    return type(shipped)(dataclasses.replace(shipped.weights, params=params))


@pytest.fixture(scope="session")
def fine_rain():
    """Two frames of 64 x 64 km from the sample, with heavy rain and dry cells."""
    rain = open_sample().isel(time=[10, 11]).fillna(0).values
    corners = [(y, x) for y in range(0, 127, 8) for x in range(0, 165, 8)]
    windows = [rain[:, y : y + 64, x : x + 64] for y, x in corners]
    return max((w for w in windows if (w == 0).mean() > 0.3), key=np.sum)


@pytest.fixture(scope="session")
def labelled():
    """North-up values ([member,] time, y, x) as a field in mm/h."""

    def label(values, spacing=4000.0):
        values = np.asarray(values, "float32")
        leading = {"member": np.arange(len(values))} if values.ndim == 4 else {}
        leading["time"] = START + np.arange(values.shape[-3]) * np.timedelta64(5, "m")
        return Grid.local(values.shape[-2:], spacing).label(values, leading, {"units": "mm h-1"})

    return label


@pytest.fixture
def rain(fine_rain, labelled):
    """`fine_rain` on 16 x 16 cells of 4 km."""
    return labelled(fine_rain.reshape(2, 16, 4, 16, 4).mean((2, 4)))


@pytest.fixture(scope="session")
def hills():
    """Elevation on the output's grid of `rain`, with no projection."""
    y, x = np.mgrid[:64, :64]
    values = 1500 + 900 * np.sin(x / 3) * np.cos(y / 5) + 5 * y
    return Grid.local((64, 64), 1000.0).label(values, {}, {"units": "m"})
