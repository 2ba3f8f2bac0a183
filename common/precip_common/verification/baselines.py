"""The classical methods that a model has to beat. All but persistence need pysteps.

Arrays are north-up rain rates in mm/h. `past` is (time, y, x), oldest first, and a forecast is
(member, lead, y, x). pysteps runs with its default settings on decibels of rain, as its examples
do. It cannot take gaps, so unobserved pixels are dry to it.
"""

import contextlib
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator

import numpy as np

from precip_common.errors import InputError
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

        return get_method(name)(_decibels(past, frames, method))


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
            fine = np.array([downscale(known, factor) for _ in range(members)], np.float32)
        finally:
            np.random.set_state(state)
    return np.where(np.isnan(repeated), np.nan, fine)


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

        forecast = get_method(name)(decibels, velocity, steps, **options)
    rain = np.where(forecast < _RAIN_DB, 0, 10 ** (forecast / 10)).astype(np.float32)
    return rain.reshape(-1, steps, *decibels.shape[-2:])


@contextlib.contextmanager
def _pysteps() -> Iterator[None]:
    """Silences pysteps, which prints on import and at every step."""
    if not available():
        raise InputError("This baseline needs pysteps: pip install pysteps opencv-python-headless")
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield
