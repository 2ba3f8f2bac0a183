"""The classical methods that a model has to beat. All but persistence need pysteps.

Arrays are north-up rain rates in mm/h. `past` is (time, y, x), oldest first, and a forecast is
(member, lead, y, x). pysteps runs with its default settings on decibels of rain, as its examples
do. It cannot take gaps, so unobserved pixels are dry to it.
"""

import contextlib
import datetime
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import pysteps2
from precip_common.settings import require_choice

log = logging.getLogger(__name__)

# pysteps' name for each motion method, and the number of frames that it is given.
MOTION_METHODS = {
    "lucas-kanade": ("lk", 3),
    "proesmans": ("proesmans", 2),
    "vet": ("vet", 3),
    "darts": ("darts", 8),
}
_RAIN_DB, _DRY_DB = -10.0, -15.0  # dB: 0.1 mm/h, and what stands for anything less


def available() -> bool:
    """Whether pysteps is installed, with the OpenCV that its Lucas-Kanade method needs."""
    return all(importlib.util.find_spec(name) for name in ("pysteps", "cv2"))


def persistence(past: np.ndarray, steps: int) -> np.ndarray:
    """The latest frame at every lead."""
    return np.broadcast_to(past[-1], (1, steps, *past.shape[1:]))


def motion(past: np.ndarray, method: str = "lucas-kanade") -> np.ndarray:
    """Pixels per step (2, y, x) in pysteps' order: towards growing columns, then growing rows."""
    require_choice("The motion method", method, tuple(MOTION_METHODS))
    name, frames = MOTION_METHODS[method]
    with _pysteps():
        from pysteps.motion import get_method

        decibels = _decibels(past, frames, method)
        if pysteps2.installed():
            return pysteps2.velocity_of(get_method(name)(_dataset(decibels)))
        return get_method(name)(decibels)


def extrapolation(past: np.ndarray, steps: int, method: str = "lucas-kanade") -> np.ndarray:
    """The latest frame carried along `motion(past, method)`; NaN where rain would flow in."""
    return _nowcast("extrapolation", _decibels(past, 1, method)[0], motion(past, method), steps)


def sprog(past: np.ndarray, steps: int) -> np.ndarray:
    """S-PROG: extrapolation in which small scales fade as fast as they have been changing."""
    return _cascade("sprog", past, steps)


def steps_ensemble(
    past: np.ndarray, steps: int, members: int, *, spacing: float, step: float, seed: int = 0
) -> np.ndarray:
    """STEPS: S-PROG with noise for what fades. `spacing` is in metres and `step` in seconds."""
    scales = {"kmperpixel": spacing / 1000, "timestep": step / 60}
    forecast = _cascade("steps", past, steps, n_ens_members=members, seed=seed, **scales)
    return np.broadcast_to(forecast, (members, *forecast.shape[1:]))


def rainfarm(coarse: np.ndarray, factor: int, members: int, seed: int = 0) -> np.ndarray:
    """RainFARM's random refinements (member, y, x) of one frame (y, x); missing stays missing."""
    known = np.nan_to_num(coarse).astype(np.float64)
    repeated = np.kron(coarse, np.ones((members, factor, factor), np.float32))
    if not np.ptp(known):  # a flat field has no spectral slope to fit
        return repeated
    with _pysteps():
        from pysteps.downscaling.rainfarm import downscale

        state = np.random.get_state()  # it draws from NumPy's global generator
        np.random.seed(seed)
        try:
            given = _dataset(known[None]) if pysteps2.installed() else known
            fine = np.array([_values(downscale(given, factor)) for _ in range(members)], np.float32)
        finally:
            np.random.set_state(state)
    return np.where(np.isnan(repeated), np.nan, fine.reshape(repeated.shape))


def _decibels(past: np.ndarray, frames: int, method: str) -> np.ndarray:
    if len(past) < frames:
        raise InputError(f"{method} needs {frames} past frames, and has {len(past)}.")
    rain = np.asarray(past[-frames:], np.float64)
    return np.where(rain >= 0.1, 10 * np.log10(np.fmax(rain, 0.1)), _DRY_DB)


def _cascade(name: str, past: np.ndarray, steps: int, **options: float) -> np.ndarray:
    """Frozen, flat or partly dry frames can make pysteps' fit singular. Extrapolation stands in,
    so that every method is still scored on the same cases."""
    decibels, velocity = _decibels(past, 3, name), motion(past)
    try:
        return _nowcast(name, decibels, velocity, steps, precip_thr=_RAIN_DB, **options)
    except ValueError as error:
        log.warning("pysteps' %s failed on a case (%s); it counts as extrapolation.", name, error)
        return _nowcast("extrapolation", decibels[-1], velocity, steps)


def _nowcast(
    name: str, decibels: np.ndarray, velocity: np.ndarray, steps: int, **options: float
) -> np.ndarray:
    with _pysteps():
        from pysteps.nowcasts import get_method

        given = [_dataset(decibels, velocity)] if pysteps2.installed() else [decibels, velocity]
        forecast = _values(get_method(name)(*given, steps, **options))
    rain = np.where(forecast < _RAIN_DB, 0, 10 ** (forecast / 10)).astype(np.float32)
    return rain.reshape(-1, steps, *decibels.shape[-2:])


def _dataset(frames: np.ndarray, velocity: np.ndarray | None = None) -> xr.Dataset:
    """For pysteps 2, on a nominal grid and at nominal times: its methods are told their scales."""
    height, width = frames.shape[-2:]
    grid = {"x1": 0, "y1": 0, "x2": width, "y2": height, "cartesian_unit": "m", "yorigin": "lower"}
    rain = {"unit": "mm/h", "threshold": _RAIN_DB, "zerovalue": _DRY_DB, "institution": ""}
    times = {"timestamps": [datetime.datetime(2000, 1, 1)], "accutime": 5}
    return pysteps2.to_dataset(frames.reshape(-1, height, width), grid | rain | times, velocity)


def _values(result: np.ndarray | xr.Dataset) -> np.ndarray:
    return result[result.attrs["precip_var"]].values if isinstance(result, xr.Dataset) else result


@contextlib.contextmanager
def _pysteps() -> Iterator[None]:
    """Silences pysteps, which prints on import and at every step."""
    if not available():
        raise InputError("This baseline needs pysteps: pip install pysteps opencv-python-headless")
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
