"""Radial power spectra, which show whether a forecast is too smooth or too noisy."""

import functools
from typing import Any

import numpy as np
import scipy.fft

from precip_common.verification.frame import Family, Frame, Sums

RINGS = 64  # of equal width, from 0 to half a cycle per pixel, whatever the grid's size
WAVELENGTHS = 2 * RINGS / (np.arange(RINGS) + 0.5)  # pixels, at each ring's middle
_OCTAVES = [2, 4, 8, 16, 32]  # the first ring of each octave of wavelength from 64 to 2 pixels
_HIGH_PASS = 16  # the first ring below 8 pixels: what a grid 4 times coarser cannot hold


def frequencies(shape: tuple[int, ...], spacing: tuple[float, float]) -> np.ndarray:
    """The radial frequency of each mode of `rfft2`, in cycles per longer side of a pixel."""
    dy, dx = np.divide(spacing, max(spacing))
    return np.hypot(np.fft.fftfreq(shape[0], dy)[:, None], np.fft.rfftfreq(shape[1], dx))


@functools.lru_cache(maxsize=4)
def _layout(shape: tuple[int, ...], spacing: tuple[float, float]) -> tuple[np.ndarray, ...]:
    """A Hann taper that keeps the variance, each mode's ring, and how many modes it stands for."""
    taper = np.outer(*(np.hanning(n + 2)[1:-1] for n in shape))
    ring = np.minimum(frequencies(shape, spacing) * 2 * RINGS + 1e-9, RINGS).astype(np.intp)
    weight = np.ones(ring.shape)
    weight[:, 1 : (shape[1] + 1) // 2] = 2  # `rfft2` leaves out their mirror images
    weight[0, 0] = 0
    return (taper / np.linalg.norm(taper)).astype(np.float32), ring.ravel(), weight.ravel()


def ring_sums(fields: np.ndarray, spacing: tuple[float, float]) -> np.ndarray:
    """The power in each ring, averaged over `fields` (n, y, x).

    Each mode of white noise with variance 1 has power 1.
    """
    taper, ring, weight = _layout(fields.shape[1:], spacing)
    power = np.zeros(ring.shape, np.float32)
    for field in fields:
        power += np.square(np.abs(scipy.fft.rfft2((field - field.mean()) * taper))).ravel()
    return np.bincount(ring, power * weight, RINGS + 1)[:RINGS] / len(fields)


class Spectra(Family):
    """The members' mean spectrum against the observed one, both with the same pixels dry.

    `psd_mse` is the mean square difference of the two ring-averaged spectra, each scaled to sum 1.
    The largest scales dominate it, so `psd_mse_high` does the same below 8 pixels of wavelength.

    `spectral_distance` is the mean of |10 log10(forecast power / observed power)| over the five
    octaves from 2 to 64 pixels. It takes the square root of the field, so that a few peaks do not
    decide it.
    """

    def sums(self, frame: Frame) -> Sums:
        _, ring, weight = _layout(frame.observed.shape, frame.spacing)
        pair = frame.members, frame.observed[None]
        roots = (np.sqrt(np.maximum(fields - frame.dry, 0)) for fields in pair)
        return {
            "modes": np.bincount(ring, weight, RINGS + 1)[:RINGS] * (frame.pixels > 0),
            "power": np.array([ring_sums(fields, frame.spacing) for fields in pair]),
            "root_power": np.array([ring_sums(fields, frame.spacing) for fields in roots]),
        }

    def finish(self, sums: Sums) -> dict[str, Any]:
        spectra = sums["power"] / sums["modes"]
        held = sums["modes"] > 0  # a small grid leaves some rings empty
        octaves = np.add.reduceat(sums["root_power"], _OCTAVES, axis=1)
        octaves = octaves[:, np.add.reduceat(held, _OCTAVES) > 0]
        return {
            "psd_mse": _shape_error(spectra[:, held]),
            "psd_mse_high": _shape_error(spectra[:, held & (np.arange(RINGS) >= _HIGH_PASS)]),
            "spectral_distance": _mean(np.abs(10 * np.log10(octaves[0] / octaves[1]))),
            "spectrum": spectra[0],
            "observed_spectrum": spectra[1],
        }


def _shape_error(spectra: np.ndarray) -> float:
    forecast, observed = spectra / spectra.sum(1, keepdims=True)
    return _mean(np.square(forecast - observed))


def _mean(values: np.ndarray) -> float:
    """NaN, with no warning, when there are no values."""
    return values.sum() / values.size
