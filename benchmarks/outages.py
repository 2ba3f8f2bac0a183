"""python -m benchmarks.outages DIR: how often the outage check speaks, and what it catches.

It looks at every fourth window of 8 frames in an archive. Then it writes zeros into one frame of
each tenth of those windows: everywhere, or within 120 km of a random point.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from precip_common.datasets.archive import open_archive
from precip_common.fields.outages import find_outages
from precip_common.fields.units import DRIZZLE
from precip_common.settings import DataSettings

AREAS = (1000, 3000)  # km² of rain lost


def main() -> None:
    splits = open_archive(DataSettings(sys.argv[1]), 8).splits.values()
    runs = [series for runs in splits for series in runs if (series.step or 0) <= 900]
    windows = [series[t : t + 8] for series in runs for t in range(0, len(series) - 7, 4)]
    rng, alarms, caught = np.random.default_rng(0), Counter[str](), defaultdict(list)
    for number, window in enumerate(windows):
        rain, scales = window.composite(), (window.grid.spacing, window.step or 0, DRIZZLE)
        if find_outages(rain, *scales):
            alarms[Path(window.files[0]).name] += 1
        elif number % 10 == 0:
            offsets = np.indices(rain.shape[1:]) - rng.integers(rain.shape[1:])[:, None, None]
            frame, radius = rng.integers(8), rng.choice([120e3, 120e3, np.inf])
            hit = (np.hypot(*offsets) * window.grid.spacing[0] < radius) & (rain[frame] >= DRIZZLE)
            rain[frame] *= np.hypot(*offsets) * window.grid.spacing[0] >= radius
            size = np.digitize(hit.sum() * np.prod(window.grid.spacing) / 1e6, AREAS)
            caught[radius, size].append(frame in find_outages(rain, *scales))
    print(f"{alarms.total()} alarms in {len(windows)} windows: {dict(alarms)}")
    for (radius, size), found in sorted(caught.items()):
        kind = "a whole frame" if radius == np.inf else "a region"
        print(f"{kind}, over {(0, *AREAS)[size]} km² of rain: {sum(found)} of {len(found)} caught")


if __name__ == "__main__":
    main()
