"""pysteps 2 passes Datasets, where pysteps 1 passes arrays and a dict of metadata."""

import importlib.metadata
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from precip_common.errors import InputError

VELOCITY = "velocity_x", "velocity_y"


def installed() -> bool:
    """Whether the installed pysteps is one that passes Datasets."""
    return not importlib.metadata.version("pysteps").startswith("1.")


def to_dataset(
    precip: np.ndarray, metadata: Mapping[str, Any], velocity: np.ndarray | None = None
) -> xr.Dataset:
    """What `to_pysteps` returns, as pysteps 2 takes it. An importer's frame (y, x) has no time."""
    from pysteps.xarray_helpers import convert_input_to_xarray_dataset

    stated = {key: value for key, value in metadata.items() if value is not None}
    # pysteps demands a projection. This one lays a local grid on the equator.
    stated.setdefault("projection", "+proj=eqc +ellps=WGS84")
    step = round(60 * stated.get("accutime", 0))
    with warnings.catch_warnings(action="ignore"):  # that it knows few projections' CF names
        dataset = convert_input_to_xarray_dataset(
            precip, None, stated, stated["timestamps"][0], step
        )
    return dataset if velocity is None else with_velocity(dataset, velocity)


def from_dataset(dataset: xr.Dataset) -> tuple[np.ndarray, dict[str, Any]]:
    """The rain of one of pysteps' Datasets, and its metadata as `from_pysteps` takes it."""
    from pysteps.xarray_helpers import geodata_from_dataset

    rain = dataset[dataset.attrs["precip_var"]]
    stamps = {"timestamps": dataset["time"].values} if "time" in dataset.dims else {}
    described = geodata_from_dataset(dataset) | rain.attrs | stamps
    return rain.values, described | {"unit": rain.attrs["units"]}


def velocity_of(dataset: xr.Dataset) -> np.ndarray:
    """(2, y, x), as pysteps 1 has it."""
    if not all(name in dataset for name in VELOCITY):
        raise InputError("The Dataset has no velocity. Pass it through a motion method first.")
    return np.stack([dataset[name].values for name in VELOCITY])


def with_velocity(dataset: xr.Dataset, velocity: np.ndarray) -> xr.Dataset:
    """The inverse of `velocity_of`."""
    return dataset.assign({n: (("y", "x"), x) for n, x in zip(VELOCITY, velocity, strict=True)})
