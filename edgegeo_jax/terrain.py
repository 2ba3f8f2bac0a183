"""The paper's seven terrain factors, from north-up elevation on pixels of any shape.

The paper names them without formulas; these are the usual ones of GIS. Edges are replicated, and a
factor is NaN wherever its stencil touches a void.
"""

import functools

import chex
import jax
import jax.numpy as jnp

from edgegeo_jax.grids import neighbours

# The size of each factor in hill country at 1 km. The network sees asinh(factor / size), so no
# statistics tie a model to the relief that it was trained on.
TYPICAL = {
    "elevation": 500.0,
    "slope": 3.0,
    "slope_gradient": 0.1,
    "aspect_gradient": 2.0,
    "relief": 150.0,
    "roughness": 0.005,
}


def _differences(field: jax.Array) -> list[jax.Array]:
    """As separate maps, their sums run in one pass; a stack of them is several times slower."""
    return [other - field for other in neighbours(field)]


def _horn(differences: list[jax.Array], spacing: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rise per metre eastward and northward (Horn 1981): rows and columns weighted 1, 2, 1."""
    nw, n, ne, w, _, e, sw, s, se = differences
    east, north = ne + 2 * e + se - (nw + 2 * w + sw), nw + 2 * n + ne - (sw + 2 * s + se)
    return east / (8 * spacing[..., 1, None, None]), north / (8 * spacing[..., 0, None, None])


def _slope(differences: list[jax.Array], spacing: jax.Array) -> jax.Array:
    return jnp.degrees(jnp.arctan(jnp.hypot(*_horn(differences, spacing))))


@jax.jit
def terrain_factors(elevation: jax.Array, spacing: jax.Array) -> dict[str, jax.Array]:
    """Every factor of `elevation` (..., y, x) in metres; `spacing` (..., 2) is (dy, dx) in metres.

    slope            atan |grad elevation|, in degrees
    slope_gradient   the slope of the slope
    aspect           the downhill bearing, clockwise from north; 0 where the ground is flat
    aspect_gradient  the slope of the aspect. Differences are wrapped into [-180, 180), so there is
                     no false ridge at north, and those with a flat pixel count as 0
    relief           highest minus lowest in the 3x3 window
    roughness        surface area over map area, 1 / cos(slope)
    """
    chex.assert_shape(spacing, (..., 2))
    rise = _differences(elevation)
    east, north = _horn(rise, spacing)
    slope = _slope(rise, spacing)
    flat = slope == 0
    aspect = jnp.where(flat, 0, jnp.degrees(jnp.arctan2(-east, -north)) % 360)
    turns = [
        ((turn + 180) % 360 - 180) * ~(other | flat)
        for turn, other in zip(_differences(aspect), neighbours(flat), strict=True)
    ]
    return {
        "elevation": elevation,
        "slope": slope,
        "slope_gradient": _slope(_differences(slope), spacing),
        "aspect": aspect,
        "aspect_gradient": _slope(turns, spacing),
        "relief": functools.reduce(jnp.maximum, rise) - functools.reduce(jnp.minimum, rise),
        "roughness": 1 / jnp.cos(jnp.radians(slope)),
    }


def terrain_channels(
    elevation: jax.Array, spacing: jax.Array, names: tuple[str, ...]
) -> tuple[jax.Array, jax.Array]:
    """The named factors as channels of order 1, zero where unknown; and where they are known.

    Aspect takes two channels, its sine and cosine, which are both 0 on flat ground.
    """
    factors = terrain_factors(elevation, spacing)
    factors["roughness"] -= 1
    channels = []
    for name in names:
        if name == "aspect":
            bearing, sloping = jnp.radians(factors[name]), factors["slope"] != 0
            channels += [jnp.sin(bearing) * sloping, jnp.cos(bearing) * sloping]
        else:
            channels.append(jnp.arcsinh(factors[name] / TYPICAL[name]))
    stacked = jnp.stack(channels, -1)
    known = jnp.isfinite(stacked).all(-1)
    return jnp.where(known[..., None], stacked, 0), known
