"""Training examples: windows of real rain, changed to stand for other radars and for their faults.

Measuring a window's motion costs more than a training step, so each is described once and cached.
It keeps points from all over the window for the quantiles, and one small crop for the denoiser.
"""

import dataclasses
import functools
from collections import defaultdict

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from scipy import ndimage

from fadiff_jax.quantile.model import LEADS, QuantileFADiff
from fadiff_jax.quantile.scene import MAPS, Scene, carried, places
from fadiff_jax.scaling import HEAVIEST
from fadiff_jax.settings import FACTOR, Settings
from precip_common import advection
from precip_common.datasets.augment import dither
from precip_common.datasets.series import Series, Window
from precip_common.fields.units import DRIZZLE, WET
from precip_common.numerics.filters import coarsen

Example = dict[str, np.ndarray]
POINTS = 2048  # per window, each with the four pixels diagonally around it
CORNERS = np.array([[-1, -1, 1, 1], [-1, 1, -1, 1]])
OTHER_LEADS = 8  # read beside the crop's
LONGEST_STEP = 1200  # seconds; showers do not last from one such frame to the next
# The share of the windows that each change is made to.
HALVED, SMOOTHED, DITHERED, CUT, EXTREME, STEADY, FAULTY, GAPPY = (
    *(0.15, 0.2, 0.5, 0.1, 0.1, 0.05, 0.08, 0.12),
)


def forecastable(runs: list[Series]) -> list[Series]:
    """Those whose frames are close enough in time, or all if none is."""
    return [series for series in runs if (series.step or 0) <= LONGEST_STEP] or runs


def examples(runs: list[Series], settings: Settings, seed: int) -> grain.MapDataset[Example]:
    """Endless examples. All that chooses one lies in its input, or rain would seem to grow."""
    model, history, runs = QuantileFADiff(settings.model), settings.history, forecastable(runs)
    # A radar with ten times the rain on record gets three times the windows.
    favour = [np.cbrt(series.wet[history - 1 : -LEADS].clip(0)) + 0.1 for series in runs]
    totals: dict[str, float] = defaultdict(float)
    for series, wet in zip(runs, favour, strict=True):
        totals[series.grid.key] += wet.sum()
    chances = np.array(
        [w.sum() / totals[s.grid.key] ** 0.5 for s, w in zip(runs, favour, strict=True)]
    )

    def draw(_: int, rng: np.random.Generator) -> Example:
        index = rng.choice(len(runs), p=chances / chances.sum())
        latest = history - 1 + rng.choice(len(favour[index]), p=favour[index] / favour[index].sum())
        rain, leads, scales = _window(runs[index], latest, settings, rng)
        rain = _as_another_radar(_steady(rain, leads, rng) if rng.uniform() < STEADY else rain, rng)
        past, future = _with_faults(rain[:history], rng), rain[history:]
        future = future.clip(max=HEAVIEST)
        future[:, np.isnan(past[-1])] = np.nan
        scene = _scene(model, past, scales)
        return _example(model, scene, past, future, leads, settings.data.crop or len(past[0]), rng)

    return grain.MapDataset.range(1).repeat().random_map(draw, seed=seed)


def turned(example: Example, rng: np.random.Generator) -> Example:
    """Half of an example's points, and its maps, under one of the square's eight symmetries."""
    some = rng.permutation(POINTS)[: POINTS // 2]
    maps, at = example["maps"], example["places"][some].astype("float32")
    flow, signs = [MAPS.index("flow_y"), MAPS.index("flow_x")], np.ones(2, "float32")
    for axis in np.flatnonzero(rng.integers(2, size=2)).tolist():
        maps, signs[axis] = np.flip(maps, axis), -1
        at[:, axis:6:2] = len(maps) - 1 - at[:, axis:6:2]
    order = [0, 1]
    if rng.integers(2):
        maps, at, order = maps.swapaxes(0, 1), at[:, [1, 0, 3, 2, 5, 4, 6]], [1, 0]
    kept = {name: example[name][some] for name in ("carried", "truth", "share")}
    maps = maps.astype("float32")
    maps[..., flow] = (maps[..., flow] * signs)[..., order]
    return kept | {"maps": maps, "about": example["about"], "places": at}


def _window(
    series: Series, latest: int, settings: Settings, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The past and some later frames around a wet pixel, those frames' leads, and the scales."""
    history, size, step = settings.history, settings.data.size, series.step or 300
    stride = int(rng.choice([1, 2, 3], p=[0.3, 0.4, 0.3] if step < 200 else [0.8, 0.15, 0.05]))
    room = min(latest // (history - 1), (len(series) - 1 - latest) // LEADS, 900 // step)
    stride = int(max(min(stride, room), 1))
    last = min((len(series) - 1 - latest) // stride, settings.model.horizon)
    # Half of the leads fall in the first third, which is what forecasts are mostly used for.
    first = min(LEADS * int(last / LEADS * rng.uniform() ** 1.7), last - LEADS)
    others = 1 + (last * rng.uniform(size=OTHER_LEADS) ** 1.4).astype(int)
    leads = np.append(first + 1 + np.arange(LEADS), others)
    indices = latest + stride * np.append(np.arange(1 - history, 1), leads)
    chosen = dataclasses.replace(series, frames=tuple(series.frames[n] for n in indices))
    zoom = 1 + (rng.uniform() < HALVED)
    shape, side = np.array(series.grid.shape), zoom * size
    wet = np.argwhere(series[latest : latest + 1].composite(*[slice(None, None, 8)] * 2)[0] >= WET)
    inside = 8 * rng.choice(wet) if len(wet) else rng.integers(shape)
    corner = np.clip(inside - rng.integers(side // 6, 5 * side // 6, 2), 0, (shape - side).clip(0))
    rain = Window(chosen, int(corner[0]), int(corner[1]), side, int(rng.integers(8))).composite()
    scales = np.array([zoom * np.mean(series.grid.spacing), stride * step], "float32")
    return coarsen(rain, zoom), leads, scales


def _steady(rain: np.ndarray, leads: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The latest frame, flickering but neither growing nor fading, which archives rarely hold."""
    latest = np.nan_to_num(rain[-len(leads) - 1])
    latest = ndimage.gaussian_filter(latest, rng.uniform(0, 3), mode="wrap")
    if rng.uniform() < 0.5:  # rain everywhere
        latest = rng.lognormal(1, 1) * (1 + rng.uniform(0, 1.5) * np.log1p(latest)) / 2
    velocity = rng.normal(0, 2, 2) * (rng.uniform() < 0.6)
    times = np.append(np.arange(1 + len(leads) - len(rain), 1), leads)
    flicker = rng.standard_normal((3, *latest.shape), "float32")
    flicker = ndimage.gaussian_filter(flicker, rng.uniform(0, 3), axes=(1, 2), mode="wrap")
    flicker = np.exp(flicker * rng.uniform(0, 0.25) / flicker.std())
    frames = [
        np.roll(latest, np.round(time * velocity).astype(int).tolist(), (0, 1))
        * np.roll(flicker[time % 3], rng.integers(len(latest), size=2).tolist(), (0, 1))
        for time in times
    ]
    return np.array(frames, "float32")


def _as_another_radar(rain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Radars differ in their classes, smoothness, calibration, and the least that they report."""
    if rng.uniform() < SMOOTHED:
        rain = ndimage.gaussian_filter(rain, rng.uniform(0.5, 1.3), truncate=2, axes=(1, 2))
    elif rng.uniform() < DITHERED:
        rain = dither(rain, rng)
    rain = rain * np.float32(rng.lognormal(0, 1.0 if rng.uniform() < EXTREME else 0.3))
    rain[rain < (rng.uniform(0.2, 1) if rng.uniform() < CUT else DRIZZLE * rng.uniform(0.6, 1))] = 0
    return rain


def _with_faults(past: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Clutter, interference and lost frames. The truth has none, so they are not forecast."""
    size = len(past[0])
    if rng.uniform() < FAULTY:
        y, x = rng.integers(size, size=(2, int(rng.lognormal(3, 1.5)) + 1))
        if rng.uniform() < 0.5:
            ends = rng.integers(size, size=(2, 2))
            y, x = np.linspace(ends[0], ends[1], 2 * size).astype(int).T
        echo = rng.lognormal(2, 1) * rng.lognormal(0, rng.uniform(0, 1), len(y))
        for frame in past[-rng.choice([1, len(past), len(past)]) :]:
            frame[y, x] += echo * rng.uniform(0.8, 1.2)
    if rng.uniform() < GAPPY and len(past) > 2:
        lost = rng.integers(len(past) - 2)
        past[slice(lost + 1) if rng.uniform() < 0.5 else lost + 1] = np.nan
    return past


def _example(
    model: QuantileFADiff,
    scene: Scene,
    past: np.ndarray,
    future: np.ndarray,
    leads: np.ndarray,
    crop: int,
    rng: np.random.Generator,
) -> Example:
    size, cells = len(past[0]), crop // FACTOR
    path, near = jax.device_get(_paths(scene, model.settings.horizon))
    # Points far from rain teach little, so few are drawn, and each stands for a larger share.
    frame = rng.integers(len(leads), size=6 * POINTS)
    y, x = rng.integers(1, size - 1, (2, 6 * POINTS))
    nearness = np.tanh(near[leads[frame] - 1, y // FACTOR, x // FACTOR] / 0.2)
    chance = (0.1 + nearness) * np.where(frame < LEADS, 0.5, 1)
    chance = chance * np.isfinite(past[-1, y, x]) + 1e-9
    pick = rng.choice(len(chance), POINTS, p=chance / chance.sum())
    share = np.where(frame < LEADS, 0.5, 1)[pick] / chance[pick]
    frame, points = frame[pick], np.stack([y[pick], x[pick]])
    corners = points[..., None] + CORNERS[:, None]
    # The crop lies where rain is expected.
    expected = ndimage.uniform_filter(near[leads[2] - 1] * np.isfinite(past[-1, ::4, ::4]), cells)
    expected = expected[cells // 2 :, cells // 2 :][
        : size // FACTOR - cells + 1, : size // FACTOR - cells + 1
    ]
    odds = expected.clip(0).ravel().astype("float64") ** 1.5 + 1e-9
    corner = np.array(np.unravel_index(rng.choice(len(odds), p=odds / odds.sum()), expected.shape))
    rows, columns = (slice(FACTOR * n, FACTOR * n + crop) for n in corner)
    example = _describe(
        model, cells, scene, past, path, leads[frame], points, leads[:LEADS], corner
    )
    example |= {"truth": future[frame[:, None], *corners], "share": share / share.mean()}
    example |= {"crop_truth": future[:LEADS, rows, columns]}
    return {name: np.asarray(x).clip(max=6e4).astype("float16") for name, x in example.items()}


_scene = jax.jit(QuantileFADiff.scene, static_argnums=0)


@functools.partial(jax.jit, static_argnums=1)
def _paths(scene: Scene, horizon: int) -> tuple[jax.Array, jax.Array]:
    """Each cell's departure points [lead, 2, y, x], and the rain around them [lead, y, x]."""
    path = advection.trajectories(scene.flow, advection.pixel_points(scene.flow.shape[1:]), horizon)
    rain = scene.maps[..., MAPS.index("activity")]
    return path, map_coordinates(rain, list(path.swapaxes(0, 1)), 0, "nearest") + rain / 4


@functools.partial(jax.jit, static_argnums=(0, 1))
def _describe(
    model: QuantileFADiff,
    cells: int,
    scene: Scene,
    past: jax.Array,
    path: jax.Array,
    lead: jax.Array,
    points: jax.Array,
    crop_leads: jax.Array,
    corner: jax.Array,
) -> dict[str, jax.Array]:
    arrival = (points - (FACTOR - 1) / 2) / FACTOR
    shift = path - advection.pixel_points(path.shape[2:])
    moved = [map_coordinates(shift[:, n], [lead - 1.0, *arrival], 1, "nearest") for n in (0, 1)]
    departure = arrival + jnp.stack(moved)
    here = advection.pixel_points((cells, cells)) + corner[:, None, None]
    before = jax.lax.dynamic_slice(shift, (crop_leads[0] - 2, 0, *corner), (1, 2, cells, cells))[0]
    traced = model.trace(scene, here, here + before * (crop_leads[0] > 1), crop_leads * 1.0)
    waves = model.waves(past, scene.flow, scene.about)
    return {
        "maps": scene.maps,
        "about": scene.about,
        "places": places(scene, arrival, departure, lead * 1.0),
        "carried": carried(scene, departure[..., None] + CORNERS[:, None] / FACTOR),
        "crop_places": traced[0],
        "crop_carried": traced[1],
        "amplitude": jnp.sqrt(_halved(waves.power)),
        "velocity": waves.velocity,
    }


def _halved(power: jax.Array) -> jax.Array:
    """The same variance on a grid of half the side, whose noise is four times as cheap."""
    rows = 2 * power[::2] + power[1::2] + jnp.roll(power[1::2], 1, 0)
    odd = jnp.pad(rows[:, 1::2], [(0, 0), (1, 1)], "edge")
    return (2 * rows[:, ::2] + odd[:, :-1] + odd[:, 1:]) / 16
