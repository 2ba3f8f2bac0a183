"""Our motion and extrapolation as callables with pysteps' signatures.

pysteps' velocity is (2, rows, columns) in pixels per step: towards higher columns, then rows.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

import motion3d_jax
from precip_common import advection
from precip_common.errors import InputError
from precip_common.fields import pysteps2
from precip_common.fields.pysteps import guess_metadata, to_rate

_load = functools.cache(motion3d_jax.load)
_step_back, _warp = jax.jit(advection.step_back), jax.jit(advection.warp)


def register() -> None:
    """Names `motion` and `extrapolate` "motion3d" in pysteps' `get_method` and `extrap_method`."""
    from pysteps.extrapolation.interface import _extrapolation_methods
    from pysteps.motion.interface import _methods

    # pysteps has entry points for importers, but none for these.
    _methods["motion3d"] = motion_dataset if pysteps2.installed() else motion
    _extrapolation_methods["motion3d"] = extrapolate


def motion_dataset(dataset: xr.Dataset, workdir: str | None = None, **_: Any) -> xr.Dataset:
    """`motion` as pysteps 2 calls its methods: the Dataset, with the velocity added."""
    precip, metadata = pysteps2.from_dataset(dataset)
    return pysteps2.with_velocity(dataset, motion(precip, workdir, metadata=metadata))


def motion(
    input_images: np.ndarray,
    workdir: str | None = None,
    *,
    metadata: Mapping[str, Any] | None = None,
    **_: Any,
) -> np.ndarray:
    """The velocity of two or more frames (time, rows, columns), oldest first.

    They are in mm/h, dBR or dBZ, which their values tell apart, or in whatever pysteps' `metadata`
    says. NaN and masked pixels are not observed. Other methods' options are ignored.
    """
    rain = to_rate(input_images, metadata or guess_metadata(input_images))
    return _load(workdir).flow(rain)[::-1].astype("float64")


def extrapolate(
    precip: np.ndarray | None,
    velocity: np.ndarray,
    timesteps: int | Sequence[float],
    outval: float | str = np.nan,
    xy_coords: np.ndarray | None = None,
    allow_nonfinite_values: bool = False,
    vel_timestep: float = 1,
    *,
    displacement_prev: np.ndarray | None = None,
    return_displacement: bool = False,
    map_coordinates_mode: str = "constant",
    interp_order: int = 1,
    n_iter: int = 1,
    **_: Any,
) -> Any:
    """`pysteps.extrapolation.semilagrangian.extrapolate`, bilinear and with its default scheme.

    `timesteps` is a count, or ascending times in units where the velocity's step is `vel_timestep`.
    Returns the frames, or with `return_displacement` those and the last lead's displacement.
    """
    if (interp_order, n_iter) != (1, 1) or map_coordinates_mode not in ("constant", "nearest"):
        raise InputError(
            "Only interp_order=1, n_iter=1 and the modes constant and nearest are supported."
        )
    field, flow = None if precip is None else _finite(precip), _finite(velocity)[::-1]
    if flow.ndim != 3 or len(flow) != 2 or (field is not None and field.shape != flow.shape[1:]):
        raise InputError("Give precip as (rows, columns) and velocity as (2, rows, columns).")
    if field is None and not return_displacement:
        raise InputError("Without precip there is nothing to return; set return_displacement.")
    if np.isnan(flow).any():
        raise InputError("The velocity is not finite everywhere. Fill its gaps.")
    if field is not None and not allow_nonfinite_values and np.isnan(field).any():
        raise InputError("precip is not finite everywhere. Set allow_nonfinite_values=True.")
    if isinstance(timesteps, int | np.integer):
        durations = np.ones(timesteps)
    else:
        durations = np.diff(timesteps, prepend=0) / vel_timestep
    if not len(durations) or durations[0] < 0 or (durations[1:] <= 0).any():
        raise InputError("timesteps must be a count of at least 1, or ascending times.")

    origin = (
        np.indices(flow.shape[1:], "float32") if xy_coords is None else _finite(xy_coords)[::-1]
    )
    points = origin if displacement_prev is None else origin + _finite(displacement_prev)[::-1]
    last = np.array(flow.shape[1:], "float32")[:, None, None] - 1
    frames = []
    for duration in durations:
        points = np.asarray(_step_back(flow, points, float(duration)))
        if field is not None:
            nearest = points.clip(0, last)
            frame = np.asarray(_warp(field, nearest))
            if map_coordinates_mode == "constant":
                outside = np.nanmin(field) if outval == "min" else outval
                frame = np.where((nearest == points).all(0), frame, outside)
            frames.append(frame)
    result = None if field is None else np.array(frames, np.result_type(precip, np.float32))
    return (result, (points - origin)[::-1].astype("float64")) if return_displacement else result


def _finite(array: np.ndarray) -> np.ndarray:
    """float32 with NaN for what is masked or infinite."""
    return np.ma.filled(np.ma.masked_invalid(array).astype("float32"), np.nan)
