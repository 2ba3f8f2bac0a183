"""Any factor from 2 to 16 out of one or two passes of a fourfold model, as pure functions."""

import numbers
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates

from edgegeo_jax.grids import capped
from edgegeo_jax.model import EdgeGeoDiff, Guide
from edgegeo_jax.noise import paired
from edgegeo_jax.quantiles import couple
from edgegeo_jax.settings import FACTOR, GROUP
from precip_common.backend import Params
from precip_common.errors import InputError
from precip_common.numerics.layers import from_patches
from precip_common.numerics.tiling import round_up

SIZE_STEP = 8  # cells: grids are padded to a multiple, so that like sizes share a compiled program


def draw_member(
    model: EdgeGeoDiff,
    params: Params,
    key: jax.Array,
    coarse: jax.Array,
    spacing: jax.Array,
    member: jax.Array | int = 0,
    elevation: jax.Array | None = None,
    *,
    factor: int = FACTOR,
    calls: int = 1,
    coupled: bool = True,
) -> jax.Array:
    """One member (factor y, factor x) in mm/h. It jits, maps and differentiates.

    With `noise.frame_key(seed, time)` it equals `predict` for a lone frame that fits one tile, if
    `sampler.keyed` is on.

    Args:
        model: static, as are `factor`, `calls` and `coupled`.
        params: those of the stages `first` and `diffusion`.
        key: shared by an ensemble's members.
        coarse: (y, x) in mm/h, north-up, with no NaN: see `grids.fill_missing`.
        spacing: (2,) metres between the rows, and between the columns, of `coarse`.
        member: its number.
        elevation: (factor y, factor x) in metres, NaN where unknown.
        factor: how many times finer each side becomes.
        calls: of the denoiser; 0 is the paper's chain.
        coupled: as `sampler.coupled`. The member's whole group is then drawn.
    """
    chex.assert_shape([coarse, spacing], [(None, None), (2,)])
    rain = coarse
    for index, (given, kept) in enumerate(plan(factor)):
        (height, width), drawn, extra = rain.shape, FACTOR * given, padding(model, rain.shape)
        cells, ground = jnp.pad(rain, extra, "edge"), None
        if elevation is not None:
            ground = jnp.pad(resample(elevation, factor, drawn), FACTOR * extra, "edge")
        size = group_size(model, coupled, index)
        job = cells, ground, jnp.asarray(spacing) / drawn
        guide = guide_tile(model, index > 0, size > 1, params, job)
        (start, chain), group = pass_keys(key, index), member // size * size + jnp.arange(size)
        noise = jax.vmap(paired, (None, 0, None))(start, group, guide.centre.shape[1:])
        draw = guide, noise, chain, group, jnp.arange(cells.size).reshape(cells.shape)
        fine = sample_tile(model, calls, params, draw)[member % size]
        rain = rebin(fine[: FACTOR * height, : FACTOR * width], drawn, kept)
    return rain


def plan(factor: int) -> list[tuple[int, int]]:
    """For each pass, the pixels along an input cell's side that it is given, and that are kept.

    A pass draws four times what it is given. For 10, the first keeps 3 of its 4, and the second 10
    of its 12.
    """
    if not isinstance(factor, numbers.Integral) or not 2 <= factor <= FACTOR**2:
        raise InputError(f"factor must be a whole number from 2 to {FACTOR**2}, not {factor!r}.")
    between = -(-factor // FACTOR)
    return [(1, factor)] if between == 1 else [(1, between), (between, factor)]


def rebin(maps: Any, have: int, want: int) -> Any:
    """Blocks of `have` pixels a side to `want`, by area, which keeps each block's mean.

    `maps` is (..., y, x) in NumPy or JAX. A block with a NaN is NaN.
    """
    if have == want:
        return maps
    shares = np.eye(have, dtype="float32").repeat(want, 0).reshape(want, have, have).mean(1)
    *leading, height, width = maps.shape
    with jax.default_matmul_precision("highest"):  # an accelerator would round the rain to 3 digits
        maps = (maps.reshape(-1, have) @ shares.T).reshape(-1, have, width // have * want)
        return (shares @ maps).reshape(*leading, height // have * want, -1)


def resample(elevation: Any, have: int, want: int) -> Any:
    """As `rebin`, but to a finer grid it interpolates, since steps would show as slopes."""
    if want <= have:
        return rebin(elevation, have, want)
    axes = ((jnp.arange(n // have * want) + 0.5) * have / want - 0.5 for n in elevation.shape)
    return map_coordinates(elevation, jnp.meshgrid(*axes, indexing="ij"), 1, "nearest")


def padding(model: EdgeGeoDiff, shape: tuple[int, ...]) -> np.ndarray:
    """The cells to add before and after each axis of a coarse map."""
    step = max(model.settings.unet.multiple, SIZE_STEP)
    return np.array([(0, round_up(side, step) - side) for side in shape])


@jax.jit
def pass_keys(key: jax.Array, index: int) -> tuple[jax.Array, jax.Array]:
    """The keys of a pass's first noise, and of the noise that the paper's chain adds."""
    return jax.random.fold_in(key, 2 * index), jax.random.fold_in(key, 2 * index + 1)


def group_size(model: EdgeGeoDiff, coupled: bool, index: int) -> int:
    """The members that pass `index` draws together. After the first, each has its own input."""
    return GROUP if coupled and model.settings.quantiles and not index else 1


def estimate_tile(model: EdgeGeoDiff, params: Params, job: tuple[Any, ...]) -> jax.Array:
    """The first stage's rain (y, x), for a job as of `guide_tile`."""
    coarse, _, spacing = job
    mean = model.estimate(params["first"], coarse[None], spacing[None]).mean
    return capped(model.finish(mean[0], coarse), coarse)


def guide_tile(
    model: EdgeGeoDiff, brief: bool, coupled: bool, params: Params, job: tuple[Any, ...]
) -> Guide:
    """What members share. `job` is the coarse rain, and the fine grid's elevation and spacing.

    A second pass is `brief`: it runs for each member, and its input is itself only a draw.
    """
    coarse, elevation, spacing = jax.tree.map(lambda array: array[None], job)
    estimate = model.estimate(params["first"], coarse, spacing, brief)
    guide = model.guide(params["diffusion"], coarse, estimate, elevation, spacing)
    return guide if coupled else guide._replace(quantiles=None)


def sample_tile(model: EdgeGeoDiff, calls: int, params: Params, job: tuple[Any, ...]) -> jax.Array:
    """Members (member, y, x), which are one whole group if the guide has quantiles.

    `job` is that guide, their noise, the chain's key, their numbers and the cells' numbers.
    """
    guide, noises, key, members, cells = job

    def draw(noise: jax.Array, member: jax.Array) -> jax.Array:
        def fresh_noise(step: jax.Array) -> jax.Array:
            """Keyed by cell, so that overlapping tiles draw the same values."""
            base = jax.random.fold_in(key, step)
            cell = jax.vmap(lambda n: paired(jax.random.fold_in(base, n), member, (FACTOR**2,)))
            return from_patches(jax.vmap(cell)(cells), FACTOR)[None, ..., 0]

        return model.sample(params["diffusion"], guide, noise[None], calls, fresh_noise)

    fine = jax.lax.map(lambda own: draw(*own), (noises, members))
    if guide.quantiles:
        fine = couple(fine, guide.quantiles, guide.coarse, guide.scale, model.temperature)
    return capped(fine, guide.coarse)[:, 0]
