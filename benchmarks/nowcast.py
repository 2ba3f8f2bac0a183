"""The shipped nowcast beside STEPS."""

from collections.abc import Iterator
from functools import partial

import fadiff_jax
from benchmarks.timing import Call, Case, storm
from precip_common.verification import baselines


def forecast(height: int, width: int, members: int) -> Call:
    return partial(fadiff_jax.load().predict, storm(height, width, 8), 12, members)


def steps(height: int, width: int, members: int) -> Call:
    rain = storm(height, width, 8).values
    return partial(baselines.steps_ensemble, rain, 12, members, spacing=1000, step=300)


def cases() -> Iterator[Case]:
    sizes = (320, 320, 8), (320, 320, 24), (640, 710, 8), (1024, 1024, 8), (2200, 1900, 8)
    for index, size in enumerate(sizes):
        name = "{}x{}, {} members, 12 leads".format(*size)
        yield Case(
            name, partial(forecast, *size), partial(steps, *size) if index < 3 else None, "STEPS"
        )
