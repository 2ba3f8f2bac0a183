"""The paper's statistics of volumes and of their motion (sections III-D and V-B)."""

from dataclasses import dataclass, field

import numpy as np
from scipy.stats import rankdata

from precip_common.fields import Field, rate_to_dbz
from precip_common.fields.units import DRIZZLE, zr_of
from precip_common.verification.scores import defined_mean

ECHO, RAIN = 0.0, 20.0  # dBZ
LOW, MIDDLE = 1000.0, 3000.0  # metres: the levels whose motion is compared
SAME_EVENT = np.timedelta64(6, "h")


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's coefficient; NaN where it is undefined."""
    if first.size < 2 or not np.ptp(first) or not np.ptp(second):
        return np.nan
    first, second = (x.ravel().astype("float64") - x.mean() for x in (first, second))
    return float(first @ second / np.sqrt((first @ first) * (second @ second)))


def correlations(values: np.ndarray, either: np.ndarray, both: np.ndarray) -> np.ndarray:
    """Between all levels of [z, ..., y, x], on pixels that `either` level has and `both` have."""
    matrix = np.full((len(values),) * 2, np.nan)
    for i, j in zip(*np.triu_indices(len(values)), strict=True):
        pixels = (either[i] | either[j]) & both[i] & both[j]
        matrix[i, j] = matrix[j, i] = correlation(values[i][..., pixels], values[j][..., pixels])
    return matrix


def share_above(dbz: np.ndarray, threshold: float) -> np.ndarray:
    """Of the observed pixels of each map."""
    observed = np.isfinite(dbz).sum((-2, -1))
    return (dbz > threshold).sum((-2, -1)) / np.where(observed, observed, np.nan)


@dataclass(frozen=True)
class Sample:
    """What one volume adds to the analyses."""

    time: np.datetime64
    shares: np.ndarray  # (2, z): above ECHO, and above RAIN
    coverage: float  # the share of the column maximum above RAIN
    reflectivity: np.ndarray  # (z, z) correlations; NaN unless every level has an echo
    motion: np.ndarray  # the same between the pooled levels' motion


@dataclass
class Analysis:
    """Samples on one set of levels. Motion is estimated on `motion_levels`, which may be fewer."""

    levels: np.ndarray
    motion_levels: np.ndarray
    samples: list[Sample] = field(default_factory=list)

    def add(self, volume: Field, past: np.ndarray, wind: np.ndarray) -> None:
        """Adds the latest frame of `volume`, and the motion at that time.

        Args:
            volume: cleaned rain on `levels`.
            past: (time, z, y, x) in mm/h on `motion_levels`.
            wind: (z, 2, y, x) towards the east and the north, estimated for each level alone.
                Pearson's coefficient pools the two components, so their signs matter.
        """
        dbz = rate_to_dbz(volume.values[-1], *zr_of(volume.attrs))
        shares = np.array([share_above(dbz, threshold) for threshold in (ECHO, RAIN)])
        observed, wet = np.isfinite(dbz), np.asarray((past >= DRIZZLE).any(0))
        deep = bool((shares[0] > 0).all())
        self.samples.append(
            Sample(
                volume.times[-1],
                shares,
                float(share_above(np.fmax.reduce(dbz), RAIN)),
                correlations(np.maximum(dbz, ECHO), observed & deep, observed),
                correlations(wind, wet, np.ones_like(wet)),
            )
        )

    def column(self, name: str) -> np.ndarray:
        """One field of every sample."""
        return np.array([getattr(sample, name) for sample in self.samples])

    def mean(self, name: str) -> np.ndarray:
        """Over the samples where it is defined."""
        return defined_mean(self.column(name))

    @property
    def pair(self) -> tuple[int, int]:
        """The motion levels nearest to 1 km and, of those above it, to 3 km."""
        low = int(np.abs(self.motion_levels[:-1] - LOW).argmin())
        return low, low + 1 + int(np.abs(self.motion_levels[low + 1 :] - MIDDLE).argmin())

    @property
    def coherence(self) -> np.ndarray:
        """Each sample's correlation of the motion at the two levels of `pair`."""
        return self.column("motion")[:, *self.pair]

    def outliers(self, count: int = 3) -> list[int]:
        """Samples of separate events, by the sum of two ranks: high coverage, and low coherence."""
        coverage, coherence, times = self.column("coverage"), self.coherence, self.column("time")
        defined = np.flatnonzero(np.isfinite(coverage + coherence))
        ranks = rankdata(-coverage[defined]) + rankdata(coherence[defined])
        chosen: list[int] = []
        for index in defined[np.argsort(ranks, kind="stable")]:
            if len(chosen) < count and (np.abs(times[chosen] - times[index]) > SAME_EVENT).all():
                chosen.append(int(index))
        return chosen
