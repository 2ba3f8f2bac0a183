"""Speed of motion and extrapolation beside pysteps.

`python -m benchmarks.motion` instead measures the vertical coupling on synthetic volumes, and
`python -m benchmarks.motion EVENTS` scores the first guess alone, as `benchmarks.skill` would.
"""

import dataclasses
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

import motion3d_jax
from benchmarks.timing import Call, Case, storm, training_step
from precip_common.datasets import synthetic

STEPS = 16
SHAPE, LEVELS, SEEDS = (192, 192), 6, 4  # of the synthetic volumes


def forecast(height: int, width: int) -> Call:
    return partial(motion3d_jax.load().predict, storm(height, width, 8), STEPS)


def peer_forecast(height: int, width: int) -> Call:
    from precip_common.verification import baselines

    return partial(baselines.extrapolation, storm(height, width, 8).values, STEPS)


def _field_and_flow(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    rain = storm(height, width, 8).values
    return rain[-1], motion3d_jax.load().flow(rain)


def extrapolation(height: int, width: int, stride: int) -> Call:
    from precip_common.advection import extrapolate

    field, flow = _field_and_flow(height, width)
    return lambda: np.asarray(extrapolate(field, flow, STEPS, stride))


def peer_extrapolation(height: int, width: int) -> Call:
    from pysteps.extrapolation.semilagrangian import extrapolate

    field, flow = _field_and_flow(height, width)
    return partial(extrapolate, field, flow[::-1].astype(float), STEPS)


def paper_step() -> Call:
    from motion3d_jax import data, stages
    from motion3d_jax.settings import Data, Settings

    settings = Settings(data=Data(synthetic=True))
    return training_step(stages.motion_stage(settings, data.open_source(settings, settings.frames)))


def cases() -> Iterator[Case]:
    for size in ((320, 320), (640, 710)):
        grid = "{} x {}".format(*size)
        yield Case(
            f"motion and {STEPS} leads, {grid}",
            partial(forecast, *size),
            partial(peer_forecast, *size),
            "pysteps Lucas-Kanade",
        )
        for stride, kind in ((4, "as in predict"), (1, "tracing every pixel")):
            yield Case(
                f"extrapolation of {STEPS} leads {kind}, {grid}",
                partial(extrapolation, *size, stride),
                partial(peer_extrapolation, *size),
                "pysteps",
            )
    yield Case(f"motion and {STEPS} leads, 2200 x 1900", partial(forecast, 2200, 1900))
    yield Case("motion training step, the paper's size", paper_step, gpu_only=True)


def column(seed: int, wind: np.ndarray) -> xr.DataArray:
    """A storm that weakens with height, and whose levels also flicker, each in its own way."""
    rain = synthetic.storm(seed, 8 + STEPS, SHAPE, wind=wind)
    for level, its_wind in enumerate(wind):
        key = 100 * seed + level + 100
        own = synthetic.storm(key, 8 + STEPS, SHAPE, wind=its_wind, lifetime=4, cover=0.5)
        rain[:, level] *= (0.7 + 0.6 * np.tanh(own.values)) * np.exp(0.3 * level)
    return rain


def coupling() -> None:
    """Prints the wind's error over the rain, and the column maximum's bias at the last lead."""
    print("| shear per level | levels | wind error (m/s) | bias (%) |\n|---|---|---|---|")
    shipped = motion3d_jax.load()
    for shear in (0, 1, 3):
        wind = np.array([3, -2]) + shear * np.arange(LEVELS)[:, None] * np.array([0.8, 0.6])
        volumes = [column(seed, wind) for seed in range(SEEDS)]
        for name, coupled in (("independent", False), ("coupled", True)):
            model, squares, sums = dataclasses.replace(shipped, coupling=coupled), [], np.zeros(2)
            for rain in volumes:
                result = model.predict(rain[:8], STEPS)
                error = np.hypot(*(result[c] - rain.attrs[c][:, None, None] for c in "uv"))
                squares.append(float((error**2).where(rain[7] >= 0.5).mean()))
                known = result["level_precip_rate"][-1].notnull().all("z")
                last = result["precip_rate"][-1], rain[-1].max("z")
                sums += [float(frame.where(known).sum()) for frame in last]
            error, bias = np.sqrt(np.mean(squares)), 100 * (sums[0] / sums[1] - 1)
            print(f"| {shear} m/s | {name} | {error:.2f} | {bias:+.1f} |", flush=True)


def first_guess(folder: str) -> None:
    from benchmarks import skill
    from precip_common.fields import list_files, open_rain

    method = skill.ours("motion", dataclasses.replace(motion3d_jax.load(), network=False))
    events = (list(skill.cases(open_rain(file).load(), "motion")) for file in list_files(folder))
    means = np.exp(np.log([skill.score(method, event) for event in events]).mean(0))
    print(dict(zip(skill.COLUMNS.values(), means.round(3).tolist(), strict=True)))


if __name__ == "__main__":
    first_guess(sys.argv[1]) if sys.argv[1:] else coupling()
