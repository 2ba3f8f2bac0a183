"""The shipped FADiff as pure functions. They work on one tile, and on `leads` leads at a time."""

from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.network import FahtNet
from fadiff_jax.quantile import noise
from fadiff_jax.quantile.distribution import Encoder, Head, gather, median, quantile
from fadiff_jax.quantile.phases import (
    OFFSETS,
    cell_means,
    interpolate,
    pair_means,
    to_frames,
    to_phases,
)
from fadiff_jax.quantile.scene import (
    MAPS,
    PLACES,
    RAIN,
    Scene,
    carried,
    describe,
    named,
    places,
    smooth,
)
from fadiff_jax.settings import CHANNELS, FACTOR, Model
from motion3d_jax.flow import estimate_flow
from precip_common import advection
from precip_common.backend import Params, compute_dtype
from precip_common.diffusion.strata import PAIRS, stratify
from precip_common.numerics.layers import apply

LEADS = 6  # that FAHT-Net takes at once, as in the paper
# The noise is already near the data, so sampling starts at this angle, where alpha = cos(angle).
START = 0.9
HEAD_WIDTH = 4  # times the U-Net's
GUIDE = 8  # channels


class Outlook(NamedTuple):
    """The distribution of some leads on one tile. Maps are on cells, unless they are `phases`."""

    centre: jax.Array  # phases [lead, 4, 4, y, x]: the median
    slopes: jax.Array  # [segment, lead, y, x]
    ceiling: jax.Array  # [lead, y, x]
    floor: jax.Array  # []
    past: jax.Array  # [1, y, x, 4]: what FAHT-Net is told of the latest frame
    guide: jax.Array  # [lead, y, x, GUIDE]: and of each lead. The first is the cell's median

    def at(self, scores: jax.Array | float) -> jax.Array:
        """Scaled rain at normal `scores`, as phases. Values below the floor stand for dry."""
        if jnp.ndim(scores):
            values = quantile(self.centre, [interpolate(slope) for slope in self.slopes], scores)
        else:  # the same, with one interpolation
            values = self.centre + interpolate(quantile(jnp.zeros(()), self.slopes, scores))
        return jnp.minimum(values, interpolate(self.ceiling))

    def rain(self, scores: jax.Array) -> jax.Array:
        """mm/h [..., lead, y, x] at normal `scores`, which are phases."""
        values = self.at(scores)
        return to_frames(jnp.where(values >= self.floor, RAIN.expand(values), 0))


@dataclass(frozen=True)
class QuantileFADiff:
    """`params` hold the `encoder` and the `head`, and to sample the `noise` and the `network`."""

    settings: Model
    remat: bool = False

    def init_quantiles(self, key: jax.Array) -> Params:
        """The encoder and the head."""
        maps, (first, second) = jnp.zeros((1, 8, 8, len(MAPS))), jax.random.split(key)
        encoded, encoder = self._encoder.init_with_output(first, maps)
        head = self._head.init(second, encoded, jnp.zeros((1, 3)), jnp.ones((1, 1, 7)))
        return {"encoder": encoder["params"], "head": head["params"]}

    def init_denoiser(self, key: jax.Array) -> Params:
        """The noise's corrections and FAHT-Net."""
        side = self.settings.multiple // FACTOR
        noisy, guide = (jnp.zeros((1, LEADS, side, side, n)) for n in (CHANNELS, GUIDE))
        network = self._network.init(key, noisy, jnp.ones(1), noisy[:, :1], guide)["params"]
        return {"noise": noise.init(), "network": network}

    def scene(self, history: jax.Array, scales: jax.Array, flow: jax.Array | None = None) -> Scene:
        """See `describe`. Without a `flow`, it is estimated."""
        if flow is None:
            still = jnp.zeros((2, *history.shape[1:]))
            flow = estimate_flow(history) if self.settings.motion else still
        return describe(history, flow, scales)

    def encode(self, params: Params, maps: jax.Array) -> list[jax.Array]:
        """The U-Net, on a batch of whole scenes' maps."""
        return apply(self._encoder, params["encoder"], maps)

    def head(self, params: Params, encoded: list, about: jax.Array, at: jax.Array) -> jax.Array:
        """See `Head`."""
        return apply(self._head, params["head"], encoded, about, at)

    def trace(
        self, scene: Scene, arrival: jax.Array, points: jax.Array, leads: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The `places` [lead, y, x, 7] of the cells `arrival` [2, y, x], and `carried` as phases.

        `points` are where those cells' rain was one step before the first of the `leads`.
        """
        path = advection.trajectories(scene.flow, points, LEADS).swapaxes(0, 1)
        here = jnp.broadcast_to(arrival[:, None], path.shape)
        offsets = np.stack(np.meshgrid(OFFSETS, OFFSETS, indexing="ij"))[:, None, ..., None, None]
        pixels = here[:, :, None, None] + offsets + interpolate(path - here)
        return places(scene, here, path, leads[:, None, None]), carried(scene, pixels)

    def outlook(
        self,
        params: Params,
        maps: jax.Array,
        encoded: list[jax.Array],
        about: jax.Array,
        traced: tuple[jax.Array, jax.Array],
    ) -> Outlook:
        """The distribution along the result of `trace`. `encoded` is a batch of one."""
        at, frames = traced
        outputs = jnp.moveaxis(self.head(params, encoded, about[None], at[None])[0], -1, 0)
        centre, slopes = median(interpolate(outputs[:3]), frames), outputs[3:]

        def read(place: str, *names: str) -> jax.Array:
            points = at[..., PLACES[place]].reshape(1, -1, 2)
            return gather(named(maps, *names)[None], points).reshape(*at.shape[:-1], -1)

        source = read("departure", "ceiling", "texture_fine", "texture_cell")
        here = read("arrival", "ceiling", "cell", "known", "texture_fine", "wet_far")
        cells, lead = cell_means(centre), at[..., PLACES["lead"]].clip(max=self.settings.horizon)
        guide = [cells, *(quantile(cells, slopes, z) - cells for z in (1, 2)), outputs[2]]
        guide += [jnp.log(lead / 6), 0 * lead + about[2], source[..., 1], source[..., 2]]
        ceiling = jnp.maximum(source[..., 0], here[..., 0])
        return Outlook(centre, slopes, ceiling, about[2], here[:1, ..., 1:], jnp.stack(guide, -1))

    def waves(self, history: jax.Array, flow: jax.Array, about: jax.Array) -> noise.Waves:
        """The noise's spectrum and velocity, from mm/h [time, y, x] and a flow on their cells."""
        scaled = RAIN.compress(history)
        weights = cell_means(to_phases(jnp.nan_to_num(scaled[-1]))) + 0.01
        velocity = FACTOR * (flow * weights).sum((1, 2)) / weights.sum()
        return noise.Waves(noise.power_of(scaled)[:, : history.shape[2] // 2 + 1], velocity, about)

    def velocity(
        self, params: Params, outlook: Outlook, cells: jax.Array, bands: jax.Array, angle: jax.Array
    ) -> jax.Array:
        """One call of FAHT-Net on the cells' mean scores [member, lead, y, x].

        `bands` [2, member, lead, y, x] is the size of the two finer octaves. Returns [4, member,
        lead, y, x]: the velocity, and the logits of gains from 0 to 3 for the scale of showers
        and for those octaves.
        """
        chex.assert_shape(bands, (2, *cells.shape))
        rain = jax.nn.relu(quantile(outlook.guide[..., 0], outlook.slopes, cells))
        noisy = jnp.stack([cells, rain, *bands], -1)
        past, guide = (jnp.broadcast_to(x, (len(cells), *x.shape)) for x in outlook[-2:])
        time = jnp.broadcast_to(angle / (np.pi / 2), len(cells))
        output = apply(self._network, params["network"], noisy, time, past, jnp.tanh(guide / 3) * 3)
        return jnp.moveaxis(output, -1, 0)

    def sample(self, params: Params, outlook: Outlook, scores: jax.Array, calls: int) -> jax.Array:
        """Noise [member, lead, 4, 4, y, x] to normal scores like the rain's.

        The steps are those of `solvers.angular`, and the gains are the last call's.
        """
        if not calls:
            return scores
        first, octaves, bands = split_octaves(scores)
        cells, earlier = first, None
        for angle in np.linspace(START, 0, calls, endpoint=False, dtype="float32"):
            velocity, *logits = self.velocity(params, outlook, cells, bands, angle)
            slope = velocity if earlier is None else 1.5 * velocity - earlier / 2
            cells, earlier = cells - START / calls * slope, velocity
        showers, *finer = (3 * jax.nn.sigmoid(2 * logit - np.log(2)) - 1 for logit in logits)
        for octave, extra in zip(octaves, finer, strict=True):
            scores = scores + octave * interpolate(extra)
        return scores + interpolate(cells - first + showers * (first - smooth(first)))

    @property
    def _encoder(self) -> Encoder:
        return Encoder(self.settings.quantiles)

    @property
    def _head(self) -> Head:
        return Head(HEAD_WIDTH * self.settings.quantiles, self.settings.horizon)

    @property
    def _network(self) -> FahtNet:
        return FahtNet(self.settings.denoiser, compute_dtype(), self.remat)


def stratified(fields: jax.Array) -> jax.Array:
    """Fields [PAIRS, lead, y, x] as phases that, with their negatives, fill every stratum."""
    parts = list(fields)
    return to_phases(
        jnp.stack([stratify(parts[k], parts[:k] + parts[k + 1 :]) for k in range(PAIRS)])
    )


def split_octaves(scores: jax.Array) -> tuple[jax.Array, list[jax.Array], jax.Array]:
    """The cells' means, the two octaves finer than a cell as phases, and their sizes on cells."""
    cells, pairs = cell_means(scores), pair_means(scores)
    octaves = [pairs - interpolate(cells), scores - pairs]
    return cells, octaves, jnp.stack([4 * cell_means(jnp.abs(octave)) for octave in octaves])
