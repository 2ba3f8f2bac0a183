"""Scores of a frame as a picture: SSIM, whole and in three Fourier bands, and LPIPS."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dm_pix
import jax
import numpy as np
import scipy.fft
import scipy.special

from precip_common.verification.categorical import window_sums
from precip_common.verification.frame import Family, Frame, Sums
from precip_common.verification.spectra import frequencies

_WINDOW = 11
_NAMES = ("ssim", "ssim_low", "ssim_mid", "ssim_high")


def _blur(picture: jax.Array) -> jax.Array:
    """dm-pix's Gaussian filter as sums of shifted slices, which a CPU runs far faster."""
    taps = np.exp(-0.5 * ((np.arange(_WINDOW) - _WINDOW // 2) / 1.5) ** 2)
    for axis in (0, 1):
        size = picture.shape[axis] - _WINDOW + 1
        terms = (
            tap * jax.lax.slice_in_dim(picture, start, start + size, axis=axis)
            for start, tap in enumerate((taps / taps.sum()).tolist())
        )
        picture = jax.lax.optimization_barrier(functools.reduce(jax.lax.add, terms))
    return picture


@functools.partial(jax.jit, static_argnames="peak")
def _ssim_map(a: jax.Array, b: jax.Array, peak: float) -> jax.Array:
    a, b = a[..., None], b[..., None]
    return dm_pix.ssim(a, b, max_val=peak, filter_fn=_blur, return_map=True)[..., 0]


def split_bands(fields: np.ndarray, spacing: tuple[float, float]) -> np.ndarray:
    """Fields (..., y, x) as (3, ..., y, x): low, middle and high frequencies, which add up to them.

    The cuts lie at 1/3 and 2/3 of the Nyquist frequency, and are blurred by a Gaussian of 0.05 of
    it against ringing. The EdgeGeoDiff paper names three bands; these constants are ours.
    """
    shape = fields.shape[-2:]
    radius = 2 * frequencies(shape, spacing).astype(np.float32)
    first, second = (scipy.special.ndtr((cut - radius) / 0.05) for cut in (1 / 3, 2 / 3))
    modes = scipy.fft.rfft2(fields)
    return np.stack(
        [scipy.fft.irfft2(modes * g, shape) for g in (first, second - first, 1 - second)]
    )


@dataclass(frozen=True)
class Structure(Family):
    """SSIM of the ensemble mean: an 11 x 11 Gaussian window with sigma 1.5, and the constants
    (0.01 peak)^2 and (0.03 peak)^2, averaged over the windows that hold only scored pixels."""

    peak: float
    bands: bool

    def sums(self, frame: Frame) -> Sums:
        totals = np.zeros(len(_NAMES) if self.bands else 1)
        inner = slice(_WINDOW // 2, -(_WINDOW // 2))
        whole = window_sums(frame.scored, _WINDOW)[inner, inner] == _WINDOW**2
        if whole.any():
            pair = np.stack([frame.mean, frame.observed]) - frame.dry
            pairs = [pair, *(split_bands(pair, frame.spacing) if self.bands else ())]
            for index, (forecast, observed) in enumerate(pairs):
                similarity = np.asarray(_ssim_map(forecast, observed, self.peak))
                totals[index] = similarity[whole].sum(dtype=np.float64)
        return {"ssim": totals, "windows": np.count_nonzero(whole)}

    def finish(self, sums: Sums) -> dict[str, Any]:
        return dict(zip(_NAMES, sums["ssim"] / sums["windows"], strict=False))


@dataclass(frozen=True)
class Perception(Family):
    """LPIPS of single members, with the data's range mapped to [-1, 1].

    Frames are cut to the box around their scored pixels, so that padding does not count. A box
    under 16 pixels wide vanishes in the network's four poolings and is left out.
    """

    peak: float
    distance: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def sums(self, frame: Frame) -> Sums:
        rows, columns = (np.flatnonzero(frame.scored.any(axis)) for axis in (1, 0))
        if not frame.pixels or min(np.ptp(rows), np.ptp(columns)) + 1 < 16:
            return {"lpips": np.zeros(2)}
        box = np.s_[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        members, observed = (
            np.clip(2 * (fields[box] - frame.dry) / self.peak - 1, -1, 1)
            for fields in (frame.members, frame.observed[None])
        )
        return {"lpips": np.array([np.mean(self.distance(members, observed), dtype=np.float64), 1])}

    def finish(self, sums: Sums) -> dict[str, Any]:
        return {"lpips_vgg": np.divide(*sums["lpips"])}
