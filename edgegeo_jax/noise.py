"""The noise that members start from: opposite in pairs, and carried with the rain."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from edgegeo_jax.settings import FACTOR

BLOCK = 32  # cells along a side of the blocks that are matched; they overlap by half
FASTEST = 50.0  # m/s
WHOLE_MAP = 1.0  # the weight of the mean match in each block's, against dry ground and fixed edges
USUAL_CELL = 4000.0  # metres: the size that `sampler.lifetime` is stated for


def minute_of(time: np.datetime64 | None) -> int:
    """A time as a number that can seed noise."""
    return 0 if time is None else int(time.astype("datetime64[m]").astype("int64")) % 2**32


def frame_key(seed: int, time: np.datetime64 | None) -> jax.Array:
    """The key that `predict` gives a frame. With one key for all, totals would show its noise."""
    words = np.random.SeedSequence([seed, minute_of(time)]).generate_state(2)
    return jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32")


@functools.partial(jax.jit, static_argnames="shape")
def paired(key: jax.Array, member: jax.Array | int, shape: tuple[int, ...]) -> jax.Array:
    """`member_noise` from a key: members 0 and 1, 2 and 3, and so on have opposite noise."""
    values = jax.random.normal(jax.random.fold_in(key, member // 2), shape)
    return jnp.where(member % 2, -values, values)


def memory(seconds: float, spacing: tuple[float, float], lifetime: float) -> float:
    """The correlation of detail `seconds` apart, on fine pixels of `spacing` metres.

    In radar, detail lasts about in proportion to its size, for cells of 1 to 16 km.
    """
    lasts = 60 * lifetime * FACTOR * np.mean(spacing) / USUAL_CELL
    return float(np.exp(-seconds / lasts)) if lifetime else 0.0


def shifts(before: np.ndarray, after: np.ndarray, reach: float) -> np.ndarray:
    """(2, y, x) on the fine grid: the rows and columns of pixels that the rain has moved by.

    Each block of `after` is matched with `before`, up to `reach` cells away, at the peak of their
    cross-correlation. That is enough to carry detail for a step, and is no forecast of motion.
    """
    half = BLOCK // 2
    both = np.pad([_contrast(before), _contrast(after)], [(0, 0), *[(BLOCK, BLOCK + half)] * 2])
    earlier, later = sliding_window_view(both, (2 * BLOCK,) * 2, (1, 2))[:, ::half, ::half]
    taper = np.pad(np.hanning(BLOCK + 2)[1:-1], half).astype("float32")
    match = fft.irfft2(fft.rfft2(later * np.outer(taper, taper)) * fft.rfft2(earlier).conj())
    lags = np.arange(-half, half + 1)
    match = (match + WHOLE_MAP * match.mean((0, 1)))[..., lags[:, None], lags]
    distance = np.hypot(lags[:, None], lags)
    allowed = np.where(distance <= min(reach + 1, half - 1), match - 1e-6 * distance, -np.inf)
    peak = np.array(np.divmod(allowed.reshape(*match.shape[:2], -1).argmax(-1), len(lags)))
    blocks, moved = np.indices(match.shape[:2]), []
    for along, step in zip(peak, np.eye(2, dtype=int)[..., None, None], strict=True):
        low, top, high = (match[*blocks, *(peak + k * step)] for k in (-1, 0, 1))
        vertex = (high - low) / np.maximum(2 * (2 * top - low - high), 1e-6)  # of a parabola
        moved.append(FACTOR * (lags[along] + vertex.clip(-0.5, 0.5)))
    down, across = (
        np.maximum(1 - abs(np.arange(FACTOR * side)[:, None] / (FACTOR * half) - range(count)), 0)
        for side, count in zip(after.shape, match.shape[:2], strict=True)
    )
    return down @ np.array(moved) @ across.T


def _contrast(rain: np.ndarray) -> np.ndarray:
    """Features of a few cells, at about one strength, so that no downpour outvotes the rest."""
    level = np.sqrt(rain, dtype="float32")
    detail = level - ndimage.uniform_filter(level, 5)
    return detail / np.sqrt(ndimage.uniform_filter(detail**2, 9) + 1e-3)


def carried(old: np.ndarray, fresh: np.ndarray, moved: np.ndarray, kept: float) -> np.ndarray:
    """Noise (member, y, x) with a correlation of `kept` to `old`, which has `moved` by `shifts`.

    It moves by whole pixels, since interpolation would smooth it. What moves in is all fresh.
    """
    sources = np.indices(moved.shape[1:]) - np.rint(moved).astype(int)
    inside = ((sources >= 0) & (sources < np.reshape(moved.shape[1:], (2, 1, 1)))).all(0)
    share = np.float32(kept) * inside
    index = np.ravel_multi_index(tuple(sources), inside.shape, mode="clip")
    return share * old.reshape(len(old), -1).take(index, 1) + np.sqrt(1 - share**2) * fresh
