"""The two stages as pure functions on batches of rain in mm/h, for training and prediction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from edgegeo_jax.first_stage import TRACE, Conserving, Estimate, Interpolation, PreHFAN
from edgegeo_jax.gated import GateConditioner, Gated, Gates
from edgegeo_jax.grids import coarsen, conserve, error_size, laplacian, repeat, root
from edgegeo_jax.quantiles import QuantileHead, Quantiles
from edgegeo_jax.settings import Model
from edgegeo_jax.targets import Noise, Shortcut, Target, Velocity
from edgegeo_jax.terrain import terrain_channels
from edgegeo_jax.unet import Conditioner, Conditions, Context, UNet
from precip_common.backend import Params, compute_dtype
from precip_common.diffusion import schedules, solvers
from precip_common.numerics.layers import apply


@dataclass(frozen=True)
class Scales:
    """Measured on the training data. All but `peak` are root mean squares in the model's space."""

    peak: float = 1.0  # the heaviest rain, in mm/h
    field: float = 1.0  # of the first stage's result
    edge: float = 1.0  # of its Laplacian
    target: float = 1.0  # of what is diffused. Unscaled, it would drown at nearly every level


class Linear:
    """The paper's space of diffusion: the rain rate itself."""

    bound = float("inf")  # of the diffused state

    def compress(self, rain: jax.Array) -> jax.Array:
        """Rain in this space."""
        return rain

    def expand(self, field: jax.Array) -> jax.Array:
        """The inverse of `compress`."""
        return field

    def spread(self, estimate: Estimate) -> jax.Array:
        """The expected size of the first stage's error, up to a constant."""
        return jnp.ones_like(estimate.spread)

    def inputs(self, estimate: Estimate, edges: jax.Array, scales: Scales) -> tuple[jax.Array, ...]:
        """What the conditioner is given: channels (batch, y, x, any), and edges (batch, y, x)."""
        return estimate.mean[..., None] / scales.field, edges


class Relative(Linear):
    """The rain rate, in units that grow with the rain as its errors do.

    In units of one root mean square, a downpour's residual is over 100. The chain's last step keeps
    2.3 % of it, so training would see it through the noise, where sampling has noise alone.
    """

    bound = 12.0  # leaves under 0.3 of the last step's noise

    def spread(self, estimate: Estimate) -> jax.Array:
        rain = jnp.abs(estimate.mean)
        return error_size((rain + repeat(coarsen(rain))) / 2)


class Root(Linear):
    """Ours: the root of the rain rate, in units of the first stage's own spread."""

    def compress(self, rain: jax.Array) -> jax.Array:
        return root(rain)

    def expand(self, field: jax.Array) -> jax.Array:
        return jnp.maximum(field, 0) ** 2

    def spread(self, estimate: Estimate) -> jax.Array:
        return estimate.spread

    def inputs(self, estimate: Estimate, edges: jax.Array, scales: Scales) -> tuple[jax.Array, ...]:
        # Each is scaled to about 1. The last says how near, in spreads, the state is to no rain.
        level = jnp.log(jnp.maximum(estimate.mean, 0) + TRACE) / 2
        near_dry = 2 * jnp.exp(-self.compress(estimate.mean) / (3 * estimate.spread))
        return jnp.stack([level, jnp.log(10 * estimate.spread), near_dry], -1), jnp.arcsinh(edges)


class Guide(NamedTuple):
    """What is known before any noise is drawn. A state z stands for the field centre + scale z."""

    coarse: jax.Array
    centre: jax.Array
    scale: jax.Array
    context: Context | Gates
    quantiles: Quantiles | None = None


class Dropout(NamedTuple):
    """What the U-Net needs to drop activations."""

    key: jax.Array
    rate: jax.Array  # an array, because validation turns it off within the same compiled loss


@dataclass(frozen=True)
class EdgeGeoDiff:
    """`coarse` is (batch, y, x) and holds no NaN. `elevation` is NaN where it is unknown."""

    settings: Model
    scales: Scales = Scales()
    remat: bool = False
    temperature: float = 1.0  # see `settings.Sampler`

    @property
    def space(self) -> Linear:
        """That of the diffusion."""
        return {"linear": Linear, "relative": Relative, "root": Root}[self.settings.space]()

    @property
    def target(self) -> Target:
        """What the denoiser predicts."""
        chain = schedules.DiscreteVP(self.settings.chain_steps)
        targets = {"noise": Noise(chain), "velocity": Velocity(), "shortcut": Shortcut()}
        return targets[self.settings.prediction]

    @property
    def _first(self) -> nn.Module:
        first = self.settings.first
        return {
            "prehfan": PreHFAN(first, self.scales.peak, compute_dtype()),
            "conserving": Conserving(first, compute_dtype(), self.remat),
            "bicubic": Interpolation(),
        }[first.network]

    @property
    def _second(self) -> tuple[nn.Module, nn.Module]:
        """The conditioner and the denoiser."""
        unet, dtype = self.settings.unet, compute_dtype()
        if unet.network == "gated":
            return GateConditioner(unet, dtype, self.remat), Gated(unet, dtype)
        return Conditioner(unet, dtype, self.remat), UNet(unet, dtype, self.remat)

    def init_first(self, key: jax.Array) -> Params:
        """The first stage's parameters."""
        return self._first.init(key, jnp.ones((1, 2, 2)), jnp.ones((1, 2))).get("params", {})

    def init_diffusion(self, key: jax.Array) -> Params:
        """Those of the conditioner and the U-Net."""
        coarse, spacing = jnp.ones((1, *(self.settings.unet.multiple,) * 2)), jnp.ones((1, 2))
        shapes = jax.eval_shape(self._first.init_with_output, key, coarse, spacing)[0]
        estimate = jax.tree.map(lambda like: jnp.ones(like.shape, like.dtype), shapes)
        conditions = self._conditions(estimate, estimate.mean, spacing)
        first, second = jax.random.split(key)
        context, conditioner = self._second[0].init_with_output(first, conditions)
        unet = self._second[1].init(second, estimate.mean, jnp.zeros(1), context)
        params = {"conditioner": conditioner["params"], "unet": unet["params"]}
        if self.settings.quantiles:
            inputs = self._head_inputs(coarse, estimate, context)
            params["quantiles"] = QuantileHead().init(key, *inputs)["params"]
        return params

    def estimate(
        self, params: Params, coarse: jax.Array, spacing: jax.Array, brief: bool = False
    ) -> Estimate:
        """The first stage. `spacing` (batch, 2) is that of the fine pixels, in metres.

        If `brief`, it stops after `settings.brief` blocks, and the denoiser makes up for the rest.
        """
        network, first = self._first, self.settings.first
        if brief and self.settings.brief and first.network == "conserving":
            network = network.clone(
                settings=replace(first, widths=first.widths[: self.settings.brief])
            )
        return apply(network, params, coarse, spacing)

    def frame(self, estimate: Estimate) -> tuple[jax.Array, jax.Array]:
        """The centre and the scale of the diffused state."""
        if not self.settings.residual:
            return jnp.zeros_like(estimate.mean), jnp.full_like(estimate.mean, self.scales.target)
        return self.space.compress(estimate.mean), self.space.spread(estimate) * self.scales.target

    def edges(self, estimate: Estimate) -> jax.Array:
        """The Laplacian of the first stage's result, of order 1."""
        edges = laplacian(self.space.compress(estimate.mean))
        return edges / (self.space.spread(estimate) * self.scales.edge)

    def uncertain(self, coarse: jax.Array) -> jax.Array:
        """The pixels that diffusion has to draw: with conservation, a dry cell's are known."""
        return repeat((coarse > 0) | (not self.settings.conserve))

    def guide(
        self,
        params: Params,
        coarse: jax.Array,
        estimate: Estimate,
        elevation: jax.Array | None,
        spacing: jax.Array,
    ) -> Guide:
        """Runs the terrain and edge encoders."""
        conditions = self._conditions(estimate, elevation, spacing)
        context = apply(self._second[0], params["conditioner"], conditions)
        quantiles = None
        if self.settings.quantiles:
            inputs = self._head_inputs(coarse, estimate, context)
            quantiles = apply(QuantileHead(compute_dtype()), params["quantiles"], *inputs)
        return Guide(coarse, *self.frame(estimate), context, quantiles)

    def state(self, guide: Guide, fine: jax.Array) -> jax.Array:
        """The clean state that stands for the rain `fine`."""
        state = (self.space.compress(fine) - guide.centre) / guide.scale
        return jnp.clip(state, -self.space.bound, self.space.bound)

    def output(
        self,
        params: Params,
        guide: Guide,
        noisy: jax.Array,
        log_snr: jax.Array,
        dropout: Dropout | None = None,
    ) -> jax.Array:
        """One call of the denoiser: its estimate of the noise, or of the velocity."""
        inputs = noisy * self.uncertain(guide.coarse), jnp.broadcast_to(log_snr, len(noisy))
        rngs, rate = ({"dropout": dropout.key}, dropout.rate) if dropout else ({}, None)
        variables, denoiser = {"params": params["unet"]}, self._second[1]
        return jnp.asarray(denoiser.apply(variables, *inputs, guide.context, rate, rngs=rngs))

    def sample(
        self,
        params: Params,
        guide: Guide,
        noise: jax.Array,
        calls: int,
        fresh_noise: Callable[[jax.Array], jax.Array] | None = None,
    ) -> jax.Array:
        """One member in mm/h. With no `calls`, the paper's chain, which needs `fresh_noise`."""

        def denoise(z: jax.Array, log_snr: jax.Array) -> jax.Array:
            limit = self.space.compress(jnp.asarray(self.scales.peak)) / guide.scale
            limit = jnp.minimum(limit, self.space.bound)
            return self.target.clean(z, self.output(params, guide, z, log_snr), log_snr, limit)

        if calls:
            state = self.target.solve(denoise, noise, calls)
        else:
            assert fresh_noise is not None
            chain = schedules.DiscreteVP(self.settings.chain_steps).chain()
            state = solvers.ancestral(denoise, noise, chain, fresh_noise)
        field = guide.centre + self.temperature * guide.scale * state
        return self.finish(self.space.expand(field), guide.coarse)

    def finish(self, fine: jax.Array, coarse: jax.Array) -> jax.Array:
        """Rain that is never negative and is zero in dry cells; conserved, if that is on."""
        if self.settings.conserve:
            return conserve(fine, coarse)
        return jnp.maximum(fine, 0) * repeat(coarse > 0)

    def _head_inputs(
        self, coarse: jax.Array, estimate: Estimate, gates: Gates
    ) -> tuple[jax.Array, ...]:
        known = [x for x in (gates.hidden, estimate.features) if x is not None]
        return jnp.concatenate(known, -1), coarse, estimate.mean, self.frame(estimate)[1]

    def _conditions(
        self, estimate: Estimate, elevation: jax.Array | None, spacing: jax.Array
    ) -> Conditions:
        terrain = None
        if elevation is not None and self.settings.uses_terrain:
            terrain = terrain_channels(elevation, spacing, self.settings.terrain_factors)
        guide, edges = self.space.inputs(estimate, self.edges(estimate), self.scales)
        return Conditions(guide, edges, terrain, estimate.features)
