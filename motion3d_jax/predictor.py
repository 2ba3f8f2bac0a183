"""From labelled radar frames to motion and a forecast."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from motion3d_jax import volumes
from motion3d_jax.coupling import couple
from motion3d_jax.evidence import Evidence
from motion3d_jax.flow import first_guess, logarithms, to_pixels, without_clutter
from motion3d_jax.model import FLOOR, STRIDE, corrected, read_frames, to_cells
from motion3d_jax.network import fill_gaps
from motion3d_jax.settings import Model, Settings
from precip_common.advection import each_lead
from precip_common.backend import on_devices
from precip_common.errors import InputError
from precip_common.fields import Field, Forecast, Map
from precip_common.fields.limits import check_load
from precip_common.numerics.tiling import pad_to, round_up, tiles
from precip_common.predictor import Predictor
from precip_common.settings import require_count


class Estimate(NamedTuple):
    """Each level's own flow, before any coupling."""

    flow: np.ndarray  # (z, 2, h, w) on cells, or (z, 2, y, x) from the paper's network
    evidence: Evidence  # on cells, with levels first
    shape: tuple[int, ...]  # (y, x)

    def pixels(self, coupling: bool) -> np.ndarray:
        """(z, 2, y, x) pixels per step: rows, then columns."""
        flow, on_pixels = self.flow, self.flow.shape[2:] != self.evidence.misfit.shape[1:]
        if coupling and len(flow) > 1:
            flow = _to_cells(flow) if on_pixels else flow
            flow = couple(flow, self.evidence.energy, self.evidence.misfit)
        elif on_pixels:
            return flow
        return np.asarray(_to_pixels(flow, self.shape))


class Extrapolator(Predictor[Settings]):
    """Estimates motion at each level, and carries the latest frame along it.

    It computes `model.forecast` in pieces, which holds a continent's grid in little memory.
    """

    def forecast(self, field: Field, steps: int = 16) -> Forecast:
        """A forecast from the latest frames (time, [z,] y, x), of which two suffice.

        Returns:
            `precip_rate` (time, y, x) in mm/h, NaN where the rain would come from no data, and
            `u`, `v` ([z,] y, x) in m/s. For a volume, `precip_rate` is the column maximum of
            `level_precip_rate` (time, z, y, x).
        """
        require_count("steps", steps)
        field = self.prepare(field)
        return carried(field, self.level_flows(field.values), int(steps))

    def prepare(self, field: Field) -> Field:
        """`field` after quality control, with its levels pooled."""
        settings = self.settings
        return volumes.pooled(volumes.clean(field, settings.quality), settings.model.levels)

    def flow(self, rain: np.ndarray) -> np.ndarray:
        """`flow.estimate_flow` with the network: (time, y, x) mm/h to (2, y, x) pixels per step."""
        rain = np.asarray(rain, "float32")
        if rain.ndim != 3 or len(rain) < 2 or not rain.size:
            raise InputError(f"Motion needs (time, y, x) with 2 or more frames, not {rain.shape}.")
        return self.level_flows(rain)[0]

    def level_flows(self, rain: np.ndarray) -> np.ndarray:
        """(time, [z,] y, x) in mm/h to (z, 2, y, x) pixels per step: rows, then columns."""
        return self.estimate(rain).pixels(self.settings.prediction.coupling)

    def estimate(self, rain: np.ndarray) -> Estimate:
        """The motion of each level alone, of (time, [z,] y, x) in mm/h."""
        model, use, shape = self.settings.model, self.settings.prediction, rain.shape[-2:]
        rain = volumes.with_levels(rain)[-model.history :]
        if absent := model.history - len(rain):  # one length, so one compiled program
            rain = np.concatenate([np.full((absent, *rain.shape[1:]), np.nan, "float32"), rain])
        slices = rain.swapaxes(0, 1)
        corrector = model if model.first_guess and use.network else None
        results = [_on_cells(self.weights.params["motion"], level, corrector) for level in slices]
        flow, evidence = jax.tree.map(lambda *levels: np.stack(levels), *results)
        if use.network and not model.first_guess:
            flow = np.stack([self._read_frames(*level) for level in zip(slices, flow, strict=True)])
        return Estimate(flow, evidence, shape)

    def _read_frames(self, rain: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """The paper's network on one level, in tiles. `guess` only fills in missing frames."""
        model, (height, width) = self.settings.model, rain.shape[1:]
        multiple = 2**model.depth
        shape = round_up(height, multiple), round_up(width, multiple)
        flow = np.zeros((2, *shape), "float32")
        if (rain > 0).any() and guess.any():  # or else nothing moves
            rain = pad_to(np.asarray(_fill_gaps(rain, guess)), shape)
            size = round_up(self.settings.prediction.tile, 4 * multiple)
            pieces = tiles(shape, size, size // 4, multiple)
            read = functools.partial(_on_pixels, model=model)
            results = on_devices(read, self.weights.params["motion"], (t.cut(rain) for t in pieces))
            for tile, result in zip(pieces, results, strict=True):
                tile.add(flow, result)
        return flow[:, :height, :width]


def carried(field: Field, flow: np.ndarray, steps: int) -> Forecast:
    """The latest frame of `field`, with each level carried along its `flow` (z, 2, y, x)."""
    check_load((steps, *field.values.shape[1:]))
    latest, times = volumes.with_levels(field.values)[-1], field.lead_times(steps)
    frames = [_carry(*level, steps) for level in zip(latest, flow, strict=True)]
    u, v = to_wind(field, flow).swapaxes(0, 1)
    if field.levels is None:
        return Forecast(
            field, field.grid, times, frames, maps={"u": Map(u[0], {}), "v": Map(v[0], {})}
        )
    levels, volume = {"z": field.levels}, np.stack(frames, 1)
    attrs = {"units": "mm h-1", "long_name": "rain rate at each level"}
    maps = {"level_precip_rate": Map(volume, {"time": times} | levels, attrs)}
    maps |= {"u": Map(u, levels), "v": Map(v, levels)}
    return Forecast(field, field.grid, times, [np.fmax.reduce(volume, axis=1)], maps=maps)


def to_wind(field: Field, flow: np.ndarray) -> np.ndarray:
    """Flows (z, 2, y, x) as m/s towards the east and the north. Rows count southwards."""
    dy, dx = np.divide(field.grid.spacing, field.step or np.nan, dtype="float32")
    return np.stack([flow[:, 1] * dx, 0 - flow[:, 0] * dy], 1)


def _on_cells(params: dict, rain: np.ndarray, model: Model | None) -> tuple[jax.Array, Evidence]:
    """The first guess is a program of its own, compiled once with and without the network.

    Frames go to the device one by one, and only their smaller images stay there.
    """
    images = _to_images([_logarithms(frame[None]) for frame in rain[::-1]])
    flow, evidence = _guess(images)
    return _corrected(params, images, flow, evidence, model) if model else flow, evidence


@jax.jit
def _to_images(frames: list[jax.Array]) -> jax.Array:
    return without_clutter(jnp.concatenate(frames))


def _carry(latest: np.ndarray, flow: np.ndarray, steps: int) -> np.ndarray:
    """Interpolates the logarithm, as the paper does: a core then does not bleed outwards.

    The transforms stay in NumPy. Fused with them, the interpolation takes six times as long.
    """
    rain = np.empty((steps, *latest.shape), "float32")
    carried = each_lead(np.log1p(latest / FLOOR), flow, steps, STRIDE)
    for frame, logarithm in zip(rain, carried, strict=True):
        np.exp(logarithm, out=frame)
        frame -= 1
        frame *= FLOOR
    return rain


_to_pixels, _to_cells = jax.jit(to_pixels, static_argnames="shape"), jax.jit(to_cells)
_corrected, _on_pixels = (jax.jit(f, static_argnames="model") for f in (corrected, read_frames))
_guess, _fill_gaps, _logarithms = jax.jit(first_guess), jax.jit(fill_gaps), jax.jit(logarithms)
