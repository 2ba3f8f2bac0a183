"""The forecast distribution: each pixel's rain as a rising function of a normal score.

The function is piecewise linear in `Scaling`'s units, and whatever lies below the radar's floor is
dry. A U-Net reads the scene once. A perceptron then serves any place and lead, so all leads come
from the observed frames, and none from another lead.
"""

import itertools
from collections.abc import Iterable

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax.quantile.scene import MAPS, PLACES, named
from precip_common.numerics.layers import dense

KNOTS = (-3.6, -1.0, 0.0, 0.7, 1.4, 2.1, 2.8, 3.6)  # close together up the tail, where cores lie
SEGMENTS = tuple(itertools.pairwise(KNOTS))
# The maps that are read where the rain arrives, and where the steering flow says that it left.
AT_ARRIVAL = ("cell", "mean_2", "mean_8", "usual", "climate", "history", "seen_far", "ceiling")
AT_STEERED = ("mean_2", "mean_4", "mean_16", "strength_far", "trend_far", "seen_far")


class Encoder(nn.Module):
    """Maps [batch, y, x, MAPS] to what the head reads at each of its three places."""

    width: int

    @nn.compact
    def __call__(self, maps: jax.Array) -> list[jax.Array]:
        chex.assert_shape(maps, (None, None, None, len(MAPS)))

        def mix(x: jax.Array) -> jax.Array:
            return x + nn.gelu(nn.Conv(x.shape[-1], (3, 3))(x))

        skips = [nn.gelu(dense(maps, self.width))]
        for level in (3, 4, 5):
            pooled = nn.avg_pool(skips[-1], (2, 2), (2, 2), "SAME", count_include_pad=False)
            skips.append(mix(nn.gelu(dense(pooled, self.width * level // 2))))
        x = skips.pop()
        for skip in reversed(skips):
            x = dense(x, skip.shape[-1])
            doubled = (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3])
            x = mix(
                skip + jax.image.resize(x, doubled, "linear")[:, : skip.shape[1], : skip.shape[2]]
            )
        fixed = named(maps, *MAPS[2:]), named(maps, *AT_STEERED), named(maps, *AT_ARRIVAL)
        return [
            part for own, n in zip(fixed, (16, 8, 8), strict=True) for part in (own, dense(x, n))
        ]


class Head(nn.Module):
    """The quantile function at `places` [batch, ..., PLACES], as [batch, ..., 3 + segment].

    The first three are an offset and the gains of the carried frame's blur and of its detail, which
    make the median. The others are the slopes between the KNOTS.
    """

    width: int
    horizon: int

    @nn.compact
    def __call__(self, encoded: list[jax.Array], about: jax.Array, places: jax.Array) -> jax.Array:
        chex.assert_shape(places, (len(about), ..., 7))
        shape, places = places.shape[:-1], places.reshape(len(places), -1, 7)
        departure, steered, arrival = (places[..., PLACES[name]] for name in list(PLACES)[:3])
        last = np.array(encoded[0].shape[1:3], "float32") - 1

        def distance(vectors: jax.Array) -> jax.Array:
            return jnp.log1p(jnp.hypot(vectors[..., 0], vectors[..., 1]))

        outside = [distance(p - jnp.clip(p, 0, last)) for p in (departure, steered)]
        lead = jnp.minimum(places[..., PLACES["lead"]], self.horizon)  # later ones are the last
        own = [*outside, distance(departure - arrival), distance(departure - steered), lead / 16]
        own += [jnp.log(lead / 6), 2 / lead, *(x[:, None] + 0 * lead for x in about.T)]
        where = [p for p in (departure, steered, arrival) for _ in range(2)]
        parts = [gather(maps, points) for maps, points in zip(encoded, where, strict=True)]
        x = nn.gelu(dense(jnp.concatenate([*parts, jnp.stack(own, -1)], -1), self.width))
        x *= 1 + dense(jnp.stack(own, -1), self.width, kernel_init=nn.initializers.zeros)
        x += nn.gelu(dense(x, self.width))
        x = dense(x, 3 + len(SEGMENTS), kernel_init=nn.initializers.zeros)
        inside = jnp.exp(-2 * outside[0][..., None])  # the edge's pixels would be drawn into bars
        gains = nn.sigmoid(x[..., 1:3]) * 1.2 * inside
        return jnp.concatenate([x[..., :1], gains, nn.softplus(x[..., 3:] - 1)], -1).reshape(
            *shape, -1
        )


def gather(maps: jax.Array, points: jax.Array) -> jax.Array:
    """Bilinear samples [batch, point, channel] of [batch, y, x, channel]; the edge is continued."""
    height, width = maps.shape[1:3]
    points = jnp.clip(points, 0, np.array([height, width], "float32") - 1.001)
    corner, share = points.astype(int), points % 1
    index = corner[..., 0] * width + corner[..., 1]
    flat = maps.reshape(len(maps), height * width, -1)
    take = jax.vmap(lambda rows, at: rows.at[at].get(mode="promise_in_bounds"))
    y, x = share[..., :1], share[..., 1:]
    upper, lower = (
        (1 - x) * take(flat, at) + x * take(flat, at + 1) for at in (index, index + width)
    )
    return (1 - y) * upper + y * lower


def median(outputs: jax.Array, carried: jax.Array) -> jax.Array:
    """From the head's first three outputs and `scene.carried`."""
    offset, broad, fine = outputs
    return offset + broad * carried[..., 1] + fine * (carried[..., 0] - carried[..., 1])


def quantile(centre: jax.Array, slopes: Iterable[jax.Array], score: jax.Array | float) -> jax.Array:
    """The value at a normal `score`, given the median and each segment's slope."""
    for slope, (low, high) in zip(slopes, SEGMENTS, strict=True):
        centre = centre + slope * (jnp.clip(score, low, high) - min(max(0, low), high))
    return centre


def normal_score(centre: jax.Array, slopes: Iterable[jax.Array], value: jax.Array) -> jax.Array:
    """The inverse of `quantile`, within the outer KNOTS."""
    score, below = jnp.full_like(centre, KNOTS[0]), quantile(centre, slopes, KNOTS[0])
    for slope, (low, high) in zip(slopes, SEGMENTS, strict=True):
        score += jnp.clip((value - below) / (slope + 1e-6), 0, high - low)
        below += slope * (high - low)
    return score
