"""The whole system as pure functions of parameters and arrays. It draws no noise: no key."""

import chex
import jax
import jax.numpy as jnp

from motion3d_jax.cells import CELL, pad_to_multiple
from motion3d_jax.coupling import couple
from motion3d_jax.evidence import Evidence
from motion3d_jax.flow import first_guess, to_images, to_pixels
from motion3d_jax.network import DRY, Corrector, MotionNet, fill_gaps
from motion3d_jax.proposals import propose
from motion3d_jax.settings import Model, Settings
from precip_common.advection import extrapolate
from precip_common.backend import Params, compute_dtype
from precip_common.numerics.filters import coarsen

STRIDE = 4  # pixels between traced trajectories: half a cell
FLOOR = 10 ** (DRY / 10)  # mm/h; log(FLOOR + rain) is dBR without its cut at 0.1 mm/h


def forecast(
    params: Params, rain: jax.Array, settings: Settings, steps: int = 16
) -> tuple[jax.Array, jax.Array]:
    """What `predict` computes, as one function that can be jitted, mapped and differentiated.

    Gradients reach `params`, and the latest frame as the rain that is carried. The frames count as
    constants where motion is measured on them. The paper's U-Net takes the grid whole, so there
    the result equals `predict`'s on grids of up to `prediction.tile` pixels a side.

    Args:
        params: `load().weights.params`.
        rain: (time, [z,] y, x) in mm/h, oldest first, north up, NaN where not observed. Levels are
            as `Extrapolator.prepare` leaves them: cleaned and pooled.
        settings: `load().settings`; static under `jax.jit`, as is `steps`.
        steps: the number of leads.

    Returns:
        The rain (steps, [z,] y, x) in mm/h, NaN where it would come from no data, and the flow
        ([z,] 2, y, x) in pixels per step along rows and then columns.
    """
    chex.assert_rank(rain, {3, 4})
    if rain.ndim == 3:
        frames, flow = forecast(params, rain[:, None], settings, steps)
        return frames[:, 0], flow[0]
    flow = _level_flows(params["motion"], jax.lax.stop_gradient(rain), settings)
    # The NaNs are put back after the logarithm, whose gradient they would spoil.
    logarithm = jnp.log1p(jnp.nan_to_num(rain[-1]) / FLOOR)
    logarithm = jnp.where(jnp.isnan(rain[-1]), jnp.nan, logarithm)
    carried = jax.vmap(lambda *level: extrapolate(*level, steps, STRIDE), out_axes=1)
    return FLOOR * jnp.expm1(carried(logarithm, flow)), flow


def corrected(
    params: Params, images: jax.Array, flow: jax.Array, evidence: Evidence, model: Model
) -> jax.Array:
    """One level's first guess (2, h, w) after the `Corrector`."""
    batch = jax.tree.map(lambda array: array[None], propose(images, flow, evidence))
    return jnp.asarray(Corrector(model).apply(params, batch))[0]


def read_frames(params: Params, rain: jax.Array, model: Model) -> jax.Array:
    """The paper's network on one level: (time, y, x) in mm/h to a flow (2, y, x)."""
    return jnp.asarray(MotionNet(model, compute_dtype()).apply(params, rain[None]))[0]


def to_cells(flow: jax.Array) -> jax.Array:
    """The means of a flow [..., 2, y, x] in each cell."""
    inside = coarsen(pad_to_multiple(jnp.ones(flow.shape[-2:]), CELL, 0), CELL)
    return coarsen(pad_to_multiple(flow, CELL, 0), CELL) / inside


def _level_flows(params: Params, rain: jax.Array, settings: Settings) -> jax.Array:
    model, use, (height, width) = settings.model, settings.prediction, rain.shape[2:]
    absent = [(max(model.history - len(rain), 0), 0)] + [(0, 0)] * 3
    rain = jnp.pad(rain[-model.history :], absent, constant_values=jnp.nan)
    on_pixels = use.network and not model.first_guess

    def level(rain: jax.Array) -> tuple[jax.Array, Evidence]:
        images = to_images(rain)
        flow, evidence = first_guess(images)
        if on_pixels:
            frames = pad_to_multiple(fill_gaps(rain, flow), 2**model.depth)
            flow = flow.any() * read_frames(params, frames, model)[:, :height, :width]
        elif use.network:
            flow = corrected(params, images, flow, evidence, model)
        return flow, evidence

    flow, evidence = jax.lax.map(level, rain.swapaxes(0, 1))
    if use.coupling and len(flow) > 1:
        flow = couple(to_cells(flow) if on_pixels else flow, evidence.energy, evidence.misfit)
    elif on_pixels:
        return flow
    return to_pixels(flow, rain.shape)
