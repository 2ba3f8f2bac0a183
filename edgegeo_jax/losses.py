"""Loss terms on (batch, y, x) fields. Each returns one value per example."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from einops import reduce

from edgegeo_jax.first_stage import usual_spread
from edgegeo_jax.grids import error_size, laplacian, repeat
from edgegeo_jax.quantiles import CHANCES, Quantiles
from precip_common.numerics.layers import masked_mean

HAAR_LEVELS = 4
CHARBONNIER = 1e-3
LAGS = ((0, 1), (1, 0), (1, 1), (2, -2))  # rows and columns between the pixels that are compared
WAVELENGTHS = (2, 2.8, 4, 5.6, 8, 16)  # pixels: the edges of the bands that a cell leaves open


def _mean(values: jax.Array) -> jax.Array:
    return values.mean((-2, -1))


def power(field: jax.Array) -> jax.Array:
    """|F field|^2 for the orthonormal Fourier transform F of square fields.

    F is applied as matrices, because an FFT would gather a batch that is spread over devices.
    """
    matrix = np.fft.fft(np.eye(field.shape[-1]), norm="ortho")
    parts = np.stack([matrix.real, matrix.imag]).astype("float32")
    both = jnp.einsum("pki,bij,qlj->pqbkl", parts, field, parts, precision="highest")
    return (both[0, 0] - both[1, 1]) ** 2 + (both[0, 1] + both[1, 0]) ** 2


def fft_loss(error: jax.Array) -> jax.Array:
    """The mean of |F error|^2. By Parseval's theorem that is the mean squared error."""
    return _mean(error**2)


def amplitude_loss(field: jax.Array, truth: jax.Array) -> jax.Array:
    """The mean of (|F field| - |F truth|)^2: the other reading of "FFT loss", blind to phase."""
    return _mean((jnp.sqrt(power(field) + 1e-12) - jnp.sqrt(power(truth) + 1e-12)) ** 2)


def haar_loss(error: jax.Array) -> jax.Array:
    """The mean squares of the three orthonormal Haar detail bands, summed over four levels."""
    chex.assert_rank(error, 3)
    total, energy = jnp.zeros(len(error)), _mean(error**2)
    for _ in range(HAAR_LEVELS):  # the details hold whatever energy the block means lack
        error = reduce(error, "b (h 2) (w 2) -> b h w", "sum") / 2
        finer, energy = energy, _mean(error**2)
        total = total + 4 * finer - energy
    return total


def edge_loss(error: jax.Array, observed: jax.Array) -> jax.Array:
    """The mean of sqrt(Lap(error)^2 + 0.001^2), where the pixels around were observed."""
    chex.assert_equal_shape([error, observed])
    charbonnier = jnp.sqrt(laplacian(error) ** 2 + CHARBONNIER**2)
    # All of `neighbours(observed)`, without its copies, which slow the step on a CPU.
    around = jnp.pad(observed, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    around = around[:, :-2] & around[:, 1:-1] & around[:, 2:]
    return masked_mean(charbonnier, around[..., :-2] & around[..., 1:-1] & around[..., 2:])


def relative_loss(error: jax.Array, coarse: jax.Array) -> jax.Array:
    """The squared error in units of the cell's `error_size`.

    One downpour then does not outweigh all other examples. The weight depends on the input alone,
    so the best answer is still the conditional mean.
    """
    return _mean((error / repeat(error_size(coarse))) ** 2)


def window_loss(error: jax.Array, coarse: jax.Array) -> jax.Array:
    """As `relative_loss`, but the unit is mostly the whole window's `error_size`.

    A field's RMSE is decided in its heaviest cells, which `relative_loss` counts no more than any.
    """
    size, wet = error_size(coarse), coarse > 0
    window = jnp.sqrt((_mean(size**2 * wet) + 1e-3) / (_mean(wet) + 1e-3))[:, None, None]
    return _mean((error / repeat(size**0.3 * window**0.7)) ** 2)


def spread_loss(error: jax.Array, spread: jax.Array, counted: jax.Array) -> jax.Array:
    """Laplace's negative log-likelihood, which is least where `spread` is the mean of |error|."""
    chex.assert_rank(error, 3)
    return _mean((jnp.abs(error) / spread + jnp.log(spread)) * counted)


def pair_score(one: jax.Array, other: jax.Array, truth: jax.Array) -> jax.Array:
    """Each value's fair CRPS of two independent members: least if they are drawn like truth."""
    return (jnp.abs(one - truth) + jnp.abs(other - truth) - jnp.abs(one - other)) / 2


def crps_loss(fields: list[jax.Array], coarse: jax.Array) -> jax.Array:
    """The `pair_score` of two members and the truth, in units of the cell's `error_size`."""
    return _mean(pair_score(*fields) / repeat(error_size(coarse)))


def quantile_loss(
    quantiles: Quantiles, truth: jax.Array, observed: jax.Array, coarse: jax.Array
) -> jax.Array:
    """The pinball loss, which is the CRPS of members at those quantiles, in units of `error_size`.

    It leaves their mean to a squared error, since it would draw it towards the median.
    """
    error = (truth - jax.lax.stop_gradient(quantiles.mean) * quantiles.shares) * observed
    pinball = 2 * error * (CHANCES[:, None, None, None] - (error < 0))
    return _mean(pinball.mean(0) / repeat(error_size(coarse)))


def smoothness(spread: jax.Array, coarse: jax.Array) -> jax.Array:
    """A window's weight: 1 for the usual `spread` at its rain, and more for a smaller one.

    A smooth product then counts as much as a noisy radar. The weight depends on the input alone,
    so the scores stay proper.
    """
    usual = repeat(usual_spread(coarse) * (coarse > 0))
    return (_mean(usual) + 1e-4) / (_mean(spread * (usual > 0)) + 1e-4)


def texture_loss(roots: list[jax.Array]) -> jax.Array:
    """The `pair_score` of differences between nearby pixels, which sees how they are correlated."""
    height, width = roots[0].shape[1:]

    def shifted(field: jax.Array, rows: int, columns: int) -> jax.Array:
        return field[:, rows : height - 2 + rows, 2 + columns : width - 2 + columns]

    scores = (pair_score(*(shifted(r, *lag) - shifted(r, 0, 0) for r in roots)) for lag in LAGS)
    return _mean(jnp.asarray(sum(scores))) / len(LAGS)


def spectrum_loss(roots: list[jax.Array]) -> jax.Array:
    """The `pair_score` of the logarithm of a square window's power, by band of wavelength."""
    size = roots[0].shape[-1]
    waves = np.hypot(*np.meshgrid(*[np.fft.fftfreq(size)] * 2))
    edges = 1 / np.array(WAVELENGTHS)[:, None, None]
    bands = ((waves <= edges[:-1]) & (waves > edges[1:])).astype("float32") / size**2
    # The floor is the power of a few drizzling pixels, so that a nearly dry window counts little.
    levels = (jnp.log(jnp.einsum("bij,kij->bk", power(r), bands) + 3e-6) for r in roots)
    return pair_score(*levels).mean(-1)
