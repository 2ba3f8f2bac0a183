"""Dense Lucas-Kanade."""

import jax
import jax.numpy as jnp
from einops import reduce
from jax.scipy.ndimage import map_coordinates

from precip_common.advection import pixel_points

CELL = 8


def pool(x, factor):
    return reduce(x, "... (h a) (w b) -> ... h w", "mean", a=factor, b=factor)


def pool_known(x, factor):
    known = pool(jnp.isfinite(x).astype(jnp.float32), factor)
    return jnp.where(known >= 0.5, pool(jnp.nan_to_num(x), factor) / known, jnp.nan)


def blur(x, sigma):
    def matrix(n):
        i = jnp.arange(n, dtype=jnp.float32)
        d = (i[:, None] - i) / sigma
        return jnp.where(jnp.abs(d) < 6, jnp.exp(-0.5 * d**2), 0) / (2.5066 * sigma)

    return matrix(x.shape[-2]) @ x @ matrix(x.shape[-1])


def blur_known(x, sigma):
    known = jnp.isfinite(x)
    total, weight = blur(jnp.stack([jnp.where(known, x, 0), known]), sigma)
    return jnp.where(known, total / weight, jnp.nan)


def refine(x, factor):
    return jax.image.resize(x, (*x.shape[:-2], x.shape[-2] * factor, x.shape[-1] * factor), "linear")


def evidence(images, flow, factor, lag, p):
    count = len(images)
    ages = jnp.arange(count, dtype=jnp.float32)
    local = refine(flow, CELL // factor)
    points = pixel_points(images.shape[1:])
    aligned = jax.vmap(
        lambda f, a: map_coordinates(f, list(points - a * local / factor), 1, cval=jnp.nan)
    )(images, ages)
    gaps = ages - ages[:-1, None]
    usable = (gaps > 0) & jnp.isfinite(images).any((1, 2))
    partner = jnp.argmin(jnp.where(usable, jnp.abs(gaps - lag), jnp.inf), axis=1)
    gap = jnp.maximum(partner - ages[:-1], 1)[:, None, None]
    weight = (usable.any(1) * p["recent"] ** ages[:-1])[:, None, None] * (gap / lag) ** 2
    new, old = aligned[:-1], aligned[partner]
    mean = jnp.pad((new + old) / 2, ((0, 0), (1, 1), (1, 1)), constant_values=jnp.nan)
    gy = (mean[:, 2:, 1:-1] - mean[:, :-2, 1:-1]) / (2 * factor)
    gx = (mean[:, 1:-1, 2:] - mean[:, 1:-1, :-2]) / (2 * factor)
    change = (old - new) / gap
    known = jnp.isfinite(gy + gx + change)
    gy, gx, change = (jnp.where(known, x, 0) for x in (gy, gx, change))
    weight = weight / (1 + p["norm"] * ((gy**2 + gx**2) * factor**2) + p["robust"] * (change * gap) ** 2)
    target = gy * local[0] + gx * local[1] + change
    terms = [gy * gy, gy * gx, gx * gx, gy * target, gx * target]
    return pool(jnp.stack([(weight * t).sum(0) for t in terms]), CELL // factor)


def solve(terms, window, p):
    s = window / CELL
    yy, yx, xx, by, bx = (
        blur(terms, s) + p["mid"] * blur(terms, 3 * s) + p["wide"] * blur(terms, 9 * s)
        + p["all"] * terms.mean((1, 2), keepdims=True)
    )
    ridge = 1e-4 * (yy + xx) + 1e-12
    yy, xx = yy + ridge, xx + ridge
    return jnp.stack([xx * by - yx * bx, yy * bx - yx * by]) / (yy * xx - yx * yx)


P = dict(recent=1.0, norm=0.0, robust=0.0, mid=0.1, wide=0.01, all=0.001, soft=0.3, window=12.0,
         lag4=2.0, lag2=3.0, coarse=48.0, floor=0.0)


def first_guess(rain, p):
    h, w = rain.shape[1:]
    images = jnp.log1p(jnp.maximum(rain[::-1] - p["floor"], 0) / p["soft"])
    images = jnp.pad(images, ((0, 0), (0, -h % CELL), (0, -w % CELL)), constant_values=jnp.nan)
    i2 = pool_known(images, 2)
    i4 = pool_known(i2, 2)
    i8 = pool_known(i4, 2)
    flow = jnp.zeros((2, *i8.shape[1:]))
    flow, _ = jax.lax.scan(
        lambda f, s: (solve(evidence(blur_known(i8, s), f, 8, 1, p), p["coarse"] * jnp.maximum(s, 1), p), None),
        flow, jnp.array([3, 3, 1.5, 1.5, 0.7, 0.7]))
    flow, _ = jax.lax.scan(
        lambda f, s: (solve(evidence(i4, f, 4, s[0], p), s[1], p), None),
        flow, jnp.array([[1, 2 * p["window"]], [1, 2 * p["window"]], [p["lag4"], p["window"]], [p["lag4"], p["window"]]]))
    four = flow
    flow, _ = jax.lax.scan(
        lambda f, s: (solve(evidence(i2, f, 2, s, p), p["window"], p), None),
        flow, jnp.array([p["lag2"]] * 2))
    return refine(flow + p.get("four", 0) * (four - flow), CELL)[:, :h, :w]


@jax.jit
def estimate_flow(rain):
    """(2, H, W) pixels per step [rows, columns] from rain (T, H, W) in mm/h with NaN."""
    return first_guess(rain, P)
