"""One forecast frame beside its observation, and the shape that every family of scores has."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from precip_common.products.ensemble import match

Sums = dict[str, Any]  # 64-bit numbers and arrays that add up over frames


class Frame:
    """Members (member, y, x) and the observation (y, x), with what several scores share.

    Pixels that were not observed are dry in both and count in no score. A forecast's NaN is dry.
    """

    def __init__(
        self,
        members: np.ndarray,
        observed: np.ndarray,
        dry: float,
        spacing: tuple[float, float],
        best: np.ndarray | None = None,
    ) -> None:
        self.dry, self.spacing, self.best = dry, spacing, best
        self.scored = np.isfinite(observed)
        self.pixels = np.count_nonzero(self.scored)
        self.members = np.array(members, np.float32, order="C")
        self.observed = np.array(observed, np.float32, order="C")
        np.copyto(self.members, dry, where=np.isnan(self.members) | ~self.scored)
        np.copyto(self.observed, dry, where=~self.scored)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.members[0] if len(self.members) == 1 else self.members.mean(0)

    @cached_property
    def active(self) -> np.ndarray:
        """Flat indices of the pixels that are not dry everywhere; mostly a small share."""
        return np.flatnonzero((self.members != self.dry).any(0) | (self.observed != self.dry))

    @cached_property
    def active_members(self) -> np.ndarray:
        return self.members.reshape(len(self.members), -1).take(self.active, axis=1)

    @cached_property
    def matched(self) -> np.ndarray:
        """The field whose events count: the model's own `best`, or the probability-matched mean."""
        if self.best is not None:
            return np.where(np.isnan(self.best) | ~self.scored, self.dry, self.best)
        if len(self.members) == 1:
            return self.members[0]
        # Pixels that are dry throughout keep their place in the order, unless something lies below.
        pixels, values = self.active, self.active_members
        if values.min(initial=self.dry) < self.dry:
            pixels, values = np.flatnonzero(self.scored), self.members[:, self.scored]
        matched = np.full(self.observed.shape, self.dry, np.float32)
        matched.reshape(-1)[pixels] = match(self.mean.take(pixels), values)
        return matched

    def events(self, field: np.ndarray, threshold: float) -> np.ndarray:
        """Where a scored pixel of `field` (..., y, x) is at or above the threshold."""
        events = field >= threshold
        return events & self.scored if threshold <= self.dry else events


class Family(Protocol):
    """Scores that are functions of sums over frames. 0 / 0 gives NaN in `finish`."""

    def sums(self, frame: Frame) -> Sums:
        """Numbers that add up over frames."""

    def finish(self, sums: Sums) -> dict[str, Any]:
        """The scores of their totals."""
