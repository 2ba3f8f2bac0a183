"""Seeded storms that move with a known wind while they grow and decay."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import fft, special

MARGIN = 32  # pixels hidden on the periodic grid, so that rain leaving does not re-enter at once


def storm(
    seed: int = 0,
    frames: int = 24,
    shape: tuple[int, int] = (96, 96),
    *,
    wind: ArrayLike | None = None,
    lifetime: float = 24.0,
    cover: float = 0.3,
    pixel_size: float = 1000.0,
    minutes: float = 5.0,
) -> xr.DataArray:
    """Rain in mm/h: a Gaussian field with a power-law spectrum, above a threshold.

    Args:
        seed: chooses the field, the day (2020-01-01 plus `seed`) and, if not given, the wind.
        frames: the number of times.
        shape: rows and columns; row 0 is north.
        wind: (u, v) in m/s towards east and north. One pair per level gives a volume, whose levels
            are 1 km apart, weaken with height and are aligned in the first frame. The result's
            attributes `u` and `v` hold it.
        lifetime: steps in which 32-pixel features lose their correlation. Smaller ones go sooner;
            `inf` freezes the pattern.
        cover: the wet share of the lowest level.
        pixel_size: metres.
        minutes: the time step.
    """
    rng = np.random.default_rng(seed)
    drawn = rng.uniform(-2, 2, 2) * pixel_size / (60 * minutes)
    wind = np.asarray(drawn if wind is None else wind, float)
    east, north = np.atleast_2d(wind).T[..., None, None] * 60 * minutes / pixel_size
    padded = tuple(fft.next_fast_len(n + MARGIN, real=True) for n in shape)
    ky, kx = fft.fftfreq(padded[0])[:, None], fft.rfftfreq(padded[1])
    k = np.hypot(ky, kx)
    amplitude = np.where(k > 0, (k**2 + 1 / 48**2) ** -0.9, 0)
    amplitude /= np.sqrt(np.sum(fft.irfft2(amplitude, padded) ** 2))
    memory = np.exp(-32 * k / lifetime)
    shift = np.exp(-2j * np.pi * (kx * east - ky * north))
    threshold = special.ndtri(1 - cover) + np.linspace(0, 0.8, len(east))[:, None, None]

    def innovation() -> np.ndarray:
        return fft.rfft2(rng.standard_normal(padded)) * amplitude

    spectrum, fields = innovation(), []
    for frame in range(frames):
        gaussian = fft.irfft2(spectrum * shift**frame, padded)[:, : shape[0], : shape[1]]
        fields.append(np.expm1(1.5 * np.maximum(gaussian - threshold, 0)).astype("float32"))
        spectrum = memory * spectrum + np.sqrt(1 - memory**2) * innovation()
    start = np.datetime64("2020-01-01", "ns") + np.timedelta64(seed % 50_000, "D")
    coords = {
        "time": start + np.arange(frames) * np.timedelta64(round(60 * minutes), "s"),
        "z": ("z", 1000.0 * np.arange(1, len(east) + 1), {"units": "m"}),
        "y": ("y", (np.arange(shape[0])[::-1] + 0.5) * pixel_size, {"units": "m"}),
        "x": ("x", (np.arange(shape[1]) + 0.5) * pixel_size, {"units": "m"}),
    }
    attrs = {"units": "mm h-1", "u": wind.T[0], "v": wind.T[1]}
    rain = xr.DataArray(np.array(fields), coords, ("time", "z", "y", "x"), "precip_rate", attrs)
    return rain if wind.ndim == 2 else rain.isel(z=0, drop=True)
