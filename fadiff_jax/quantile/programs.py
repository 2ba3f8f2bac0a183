"""The compiled pieces of a forecast. `describe`, `encode` and `from_outside` span the grid."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.quantile import noise
from fadiff_jax.quantile.distribution import gather
from fadiff_jax.quantile.model import LEADS, Outlook, QuantileFADiff, stratified
from fadiff_jax.quantile.phases import interpolate, to_frames
from fadiff_jax.quantile.scene import MAPS, Scene
from precip_common import advection
from precip_common.backend import Params, Program
from precip_common.diffusion.strata import PAIRS

tile_waves = Program(lambda model, *inputs: noise.damped(model.waves(*inputs)), (0,))
describe = Program(QuantileFADiff.scene, (0,))
encode = Program(lambda model, params, maps: model.encode(params, maps[None]), (0,))
strata = Program(lambda fields: stored(stratified(fields)))


@functools.partial(Program, static=(0,))
def look_ahead(
    model: QuantileFADiff,
    params: Params,
    scene: Scene,
    encoded: list[jax.Array],
    here: jax.Array,
    points: jax.Array,
    first: int,
) -> tuple[jax.Array, Outlook]:
    """For the cells `here`, whose rain was at `points` by lead `first`: new points, and outlook."""
    at, frames = model.trace(scene, here, points, first + jnp.arange(1.0, LEADS + 1))
    outlook = model.outlook(params, scene.maps, encoded, scene.about, (at, frames))
    return jnp.moveaxis(at[-1, ..., :2], -1, 0), stored(outlook)


@Program
def from_outside(scene: Scene, points: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`points` another LEADS steps back, and [lead, y, x] where the rain comes from no data."""
    path = advection.trajectories(scene.flow, points, LEADS)
    known = jnp.pad(jnp.sign(scene.maps[..., MAPS.index("known")]), 1)[None, ..., None]
    seen = gather(known, jnp.moveaxis(path, 1, -1).reshape(1, -1, 2) + 1).reshape(path[:, 0].shape)
    return path[-1], to_frames(interpolate(seen) <= 0.5).astype(jnp.uint8)


@Program
def advance(
    params: Params, key: jax.Array, place: tuple, waves: noise.Waves, state: jax.Array
) -> tuple:
    """`noise.advance` at a `place`: the group of members, the tile, and the leads before."""
    key = functools.reduce(jax.random.fold_in, place, key)
    return noise.advance(params, key, waves, state, place[-1] + jnp.arange(1.0, LEADS + 1))


@functools.partial(Program, static=(0, 1))
def pair(model: QuantileFADiff, calls: int, params: Params, job: tuple) -> jax.Array:
    """Two members [2, lead, y, x] from opposite noise."""
    outlook, scores = stored(job, jnp.float32)
    return outlook.rain(model.sample(params, outlook, jnp.stack([scores, -scores]), calls))


def silence(waves: noise.Waves) -> np.ndarray:
    """The noise's state before the first lead."""
    return np.zeros((PAIRS, *waves.power.shape), np.complex64)


def stored(tree: Any, dtype: Any = jnp.float16) -> Any:
    """What waits for the members is kept in half precision, so that a continent fits in memory."""
    return jax.tree.map(lambda x: x.astype(dtype), tree)
