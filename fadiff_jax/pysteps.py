"""The nowcast as a callable with the arguments, units and result of pysteps' STEPS."""

import functools
import inspect
import logging
import math
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import fadiff_jax
from precip_common import advection
from precip_common.errors import InputError
from precip_common.fields import Grid, pysteps2
from precip_common.fields.limits import check_load
from precip_common.fields.pysteps import DRY_DBR, from_rate, guess_metadata, to_rate
from precip_common.fields.times import duration
from precip_common.fields.units import RATE, unmasked
from precip_common.settings import require_count

logger = logging.getLogger(__name__)

# These tune STEPS' own cascade, noise, masks and threads, and have no counterpart here.
_IGNORED = {
    *("ar_order", "conditional", "domain", "fft_method", "num_workers", "probmatching_method"),
    *("bandpass_filter_method", "decomp_method", "filter_kwargs", "mask_method", "mask_kwargs"),
    *("noise_method", "noise_stddev_adj", "noise_kwargs", "vel_pert_method", "vel_pert_kwargs"),
    *("extrap_method", "extrap_kwargs"),
}
_load = functools.cache(fadiff_jax.load)


def register() -> None:
    """Makes `pysteps.nowcasts.get_method("fadiff")` return `forecast`, or `forecast_dataset`."""
    from pysteps.nowcasts.interface import _nowcast_methods

    # pysteps has entry points for importers, but none for nowcasts.
    _nowcast_methods["fadiff"] = forecast_dataset if pysteps2.installed() else forecast


def forecast_dataset(
    dataset: xr.Dataset, timesteps: int | Sequence[float], *args: Any, **options: Any
) -> Any:
    """`forecast` as pysteps 2 calls STEPS. The Dataset states the velocity, units and scales."""
    from pysteps.xarray_helpers import convert_output_to_xarray_dataset

    precip, metadata = pysteps2.from_dataset(dataset)
    given = inspect.signature(forecast).bind_partial(
        precip, pysteps2.velocity_of(dataset), timesteps, *args, **options
    )
    stated = {"metadata": metadata, "timestep": dataset["time"].attrs["stepsize"] / 60}
    if per_km := {"m": 1000, "km": 1}.get(metadata["cartesian_unit"]):
        stated["kmperpixel"] = metadata["ypixelsize"] / per_km
    for name, value in stated.items():
        given.arguments[name] = given.arguments.get(name) or value
    if (result := forecast(*given.args, **given.kwargs)) is None:
        return None
    members, *seconds = result if isinstance(result, tuple) else (result,)
    labelled = convert_output_to_xarray_dataset(dataset, _leads(timesteps).tolist(), members)
    return (labelled, *seconds) if seconds else labelled


def forecast(
    precip: np.ndarray,
    velocity: np.ndarray,
    timesteps: int | Sequence[float],
    n_ens_members: int = 24,
    n_cascade_levels: int = 6,
    precip_thr: float | None = None,
    norain_thr: float = 0.0,
    kmperpixel: float | None = None,
    timestep: float | None = None,
    *,
    seed: int | None = None,
    measure_time: bool = False,
    callback: Callable[[np.ndarray], object] | None = None,
    return_output: bool = True,
    metadata: Mapping[str, Any] | None = None,
    workdir: str | None = None,
    **steps_options: Any,
) -> Any:
    """An ensemble (member, lead, rows, columns) in the units of `precip`, as STEPS returns it.

    Args:
        precip: two or more frames (time, rows, columns), oldest first; NaN is not observed.
        velocity: (2, rows, columns) in pixels per step, towards higher columns and then rows.
        timesteps: a number of steps, or ascending leads in steps, which may be fractional.
        n_ens_members: the number of members.
        n_cascade_levels: ignored.
        precip_thr: the least value that counts as rain. Less comes back as the dry value.
        norain_thr: ignored.
        kmperpixel: the size of a pixel.
        timestep: minutes between the frames.
        seed: that of `predict`; None draws a new one.
        measure_time: return the seconds of setting up and of forecasting as well.
        callback: is given (member, rows, columns) for each lead, once all are computed.
        return_output: if false, nothing is returned.
        metadata: pysteps' description of `precip`: its unit, transform, Z-R and `yorigin`. Without
            it the values tell mm/h, dBR and dBZ apart, and row 0 is taken as north.
        workdir: a run or an export to use in place of the shipped weights.
        steps_options: STEPS' other keywords, which are ignored.
    """
    started = time.perf_counter()
    if unknown := sorted(steps_options.keys() - _IGNORED):
        raise InputError(f"Neither STEPS nor FADiff takes {', '.join(unknown)}. Check the name.")
    require_count("n_ens_members", n_ens_members)
    leads, flow = _leads(timesteps), _flow(velocity, np.shape(precip))
    described = _described(precip, precip_thr, metadata)
    rain = to_rate(precip, described)
    rows = slice(None)
    if described.get("yorigin") == "lower":
        rows = slice(None, None, -1)
        rain, flow = rain[:, rows], np.stack([-flow[0, rows], flow[1, rows]])

    model = _load(workdir)
    if (units := model.weights.card.trained_on.units) != RATE:
        raise InputError(f"The model in {workdir} forecasts {units}. Use a model of rain.")
    field = model.read(_labelled(rain, kmperpixel, timestep))
    check_load(shape := (n_ens_members, len(leads), *rain.shape[1:]))
    result = np.empty(shape, np.result_type(np.asarray(precip), np.float32))
    seed = secrets.randbits(31) if seed is None else seed

    ready = time.perf_counter()
    steps = math.ceil(leads[-1])
    drawn = model.forecast(field, steps=steps, members=n_ens_members, seed=seed, flow=flow)
    for member, frames in zip(result, drawn.members, strict=True):
        series = [rain[-1], *frames]
        for frame, lead in zip(member, leads, strict=True):
            frame[rows] = from_rate(_at(lead, series, flow), described)
    if callback is not None:
        for ensemble in result.swapaxes(0, 1):
            callback(ensemble.copy())
    if not return_output:
        return None
    return (result, ready - started, time.perf_counter() - ready) if measure_time else result


def _leads(timesteps: int | Sequence[float]) -> np.ndarray:
    """The leads in steps. Like STEPS, it leaves out a lead of 0."""
    if isinstance(timesteps, int | np.integer):
        timesteps = range(1, timesteps + 1)
    leads = np.asarray(timesteps, float).round(9)  # so that 3 * (5 / 15) needs no second step
    ascending = leads.ndim == 1 and (np.diff(leads, prepend=0) >= 0).all()
    if not (ascending and 0 < leads.max(initial=0) < np.inf):
        raise InputError("timesteps must be a count of at least 1, or ascending leads in steps.")
    return leads[leads > 0]


def _flow(velocity: np.ndarray, frames: tuple[int, ...]) -> np.ndarray:
    """pysteps' velocity, checked against the shape of the `frames`, as rows and then columns."""
    if len(frames) != 3 or np.shape(velocity) != (2, *frames[1:]):
        raise InputError(
            "Give precip as (time, rows, columns) and velocity as (2, rows, columns), "
            f"not {frames} and {np.shape(velocity)}."
        )
    flow = unmasked(velocity)[::-1]
    if not np.isfinite(flow).all():
        raise InputError("The velocity is not finite everywhere. Fill its gaps.")
    return flow


def _described(
    precip: np.ndarray, threshold: float | None, metadata: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The metadata to go by. A guess is told, unless the frames follow STEPS' own convention."""
    guess = guess_metadata(precip, threshold)
    if metadata is not None:
        stated = {} if threshold is None else {"threshold": threshold}
        return {key: guess[key] for key in ("threshold", "zerovalue")} | dict(metadata) | stated
    if (guess["unit"], guess["zerovalue"]) != ("mm/h", DRY_DBR):
        name = "dBR" if (guess["unit"], guess["transform"]) == ("mm/h", "dB") else guess["unit"]
        logger.warning("precip looks like %s, and is taken as that. Pass metadata= to say.", name)
    return guess


def _labelled(rain: np.ndarray, kmperpixel: float | None, timestep: float | None) -> xr.DataArray:
    """North-up mm/h on a local grid. STEPS is told no dates, so these start in 1970."""
    if not (kmperpixel and timestep and min(kmperpixel, timestep) > 0):
        raise InputError("Give the pixels' size as kmperpixel, and timestep in minutes.")
    times = np.datetime64(0, "ns") + duration(60 * timestep * np.arange(len(rain)))
    grid = Grid.local(rain.shape[1:], 1000 * kmperpixel)
    return grid.label(rain, {"time": times}, {"units": RATE})


def _at(lead: float, series: Sequence[np.ndarray], flow: np.ndarray) -> np.ndarray:
    """The frame at `lead`, from those of every whole step since the start."""
    step, share = int(lead), lead % 1
    return np.asarray(_between(*series[step : step + 2], flow, share)) if share else series[step]


@jax.jit
def _between(earlier: jax.Array, later: jax.Array, flow: jax.Array, share: float) -> jax.Array:
    """Both frames moved to `share` of the step between them, and mixed, as STEPS does.

    Mixed in place, a moving cell would show twice. Where one would come from beyond the radars'
    cover, the other stands for both.
    """
    points = advection.pixel_points(earlier.shape)
    ahead = advection.warp(earlier, advection.step_back(flow, points, share))
    back = advection.warp(later, advection.step_back(flow, points, share - 1))
    mixed = (1 - share) * ahead + share * back
    for substitute in (ahead, back, later):
        mixed = jnp.where(jnp.isnan(mixed), substitute, mixed)
    return jnp.where(jnp.isnan(later), jnp.nan, mixed)
