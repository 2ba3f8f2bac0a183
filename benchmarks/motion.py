"""Motion and extrapolation beside pysteps."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import motion3d_jax
from benchmarks.timing import Call, Case, storm

STEPS = 16


def forecast(height: int, width: int) -> Call:
    return partial(motion3d_jax.load().predict, storm(height, width, 8), STEPS)


def peer_forecast(height: int, width: int) -> Call:
    from precip_common.verification import baselines

    return partial(baselines.extrapolation, storm(height, width, 8).values, STEPS)


def _field_and_flow(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    rain = storm(height, width, 8).values
    return rain[-1], motion3d_jax.load().flow(rain)


def extrapolation(height: int, width: int, stride: int) -> Call:
    from precip_common.advection import each_lead, extrapolate

    field, flow = _field_and_flow(height, width)
    if stride > 1:
        return lambda: list(each_lead(field, flow, STEPS, stride))
    return lambda: np.asarray(extrapolate(field, flow, STEPS))


def peer_extrapolation(height: int, width: int) -> Call:
    from pysteps.extrapolation.semilagrangian import extrapolate

    field, flow = _field_and_flow(height, width)
    return partial(extrapolate, field, flow[::-1].astype(float), STEPS)


def cases() -> Iterator[Case]:
    for size in ((320, 320), (640, 710)):
        grid = "{}x{}".format(*size)
        yield Case(
            f"motion and {STEPS} leads, {grid}",
            partial(forecast, *size),
            partial(peer_forecast, *size),
            "Lucas-Kanade",
        )
        for stride, kind in ((4, "as in predict"), (1, "tracing every pixel")):
            yield Case(
                f"extrapolation of {STEPS} leads {kind}, {grid}",
                partial(extrapolation, *size, stride),
                partial(peer_extrapolation, *size),
                "pysteps",
            )
    for size in ((1024, 1024), (2200, 1900)):
        yield Case("motion and {} leads, {}x{}".format(STEPS, *size), partial(forecast, *size))
