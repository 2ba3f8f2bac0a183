"""Errors of the ensemble mean, and how well the members' spread describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from precip_common.verification.frame import Family, Frame, Sums


@dataclass(frozen=True)
class Errors(Family):
    """ME, MAE, MSE and RMSE of forecast - observed, and the ratio of the volumes above dry.

    With a `peak` (the width of the data's range), `psnr` is 10 log10(peak^2 / MSE), and
    `frame_psnr` is the mean of each frame's own PSNR, as in DiffCast. It leaves out exact frames,
    whose PSNR is infinite.
    """

    peak: float | None

    def sums(self, frame: Frame) -> Sums:
        error = (frame.mean - frame.observed).astype(np.float64).reshape(-1)
        squared = np.einsum("i,i", error, error)
        return {
            "error": error.sum(),
            "absolute": np.abs(error, out=error).sum(),
            "squared": squared,
            "volume": (frame.observed - frame.dry).sum(dtype=np.float64),
            "log_mse": np.array([np.log10(squared / frame.pixels), 1] if squared else [0.0, 0.0]),
        }

    def finish(self, sums: Sums) -> dict[str, Any]:
        mse, mae = sums["squared"] / sums["pixels"], sums["absolute"] / sums["pixels"]
        scores = {
            "me": sums["error"] / sums["pixels"],
            "mae": mae,
            "mse": mse,
            "rmse": np.sqrt(mse),
            "volume_bias": 1 + sums["error"] / sums["volume"],
            "crps": mae,  # of one member; `Ensemble` replaces it
        }
        if self.peak is not None:
            scores["psnr"] = 10 * np.log10(self.peak**2 / mse)
            scores["frame_psnr"] = 20 * np.log10(self.peak) - 10 * np.divide(*sums["log_mse"])
        return scores


@dataclass(frozen=True)
class Ensemble(Family):
    """Scores of m > 1 members x_i against the observation y.

    CRPS = mean |x_i - y| - sum_ij |x_i - x_j| / (2 m^2), exact under ties; the fair form divides
    by 2 m (m - 1) and estimates the score of an infinite ensemble. The double sum is
    2 sum_k (2 k - m + 1) x_(k) over the sorted members.

    `spread` is the root of the mean unbiased variance. `spread_error_ratio` is
    sqrt((m + 1) / m) spread / RMSE, which is 1 when the observation behaves like a member.

    In the rank histogram an observation that ties with e members gives 1 / (e + 1) to each rank
    that it could take. Pixels where all members tie with it (dry ones) are left out: they would
    flatten any histogram.

    Reliability is the observed frequency of an event where 0, 1, ..., m members forecast it.
    The same table gives the Brier score and `member_csi`, the CSI of single members.
    """

    thresholds: tuple[float, ...]

    def sums(self, frame: Frame) -> Sums:
        members, observed = frame.active_members, frame.observed.take(frame.active)
        count = len(members)
        ordered = np.sort(members.T.copy(), axis=1).sum(0, dtype=np.float64)
        below, equal = _count(members < observed), _count(members == observed)
        ranks = np.bincount(below * (count + 1) + equal, minlength=(count + 1) ** 2)
        outcomes = np.zeros((len(self.thresholds), count + 1, 2), np.int64)
        for table, threshold in zip(outcomes, self.thresholds, strict=True):
            cell = 2 * _count(members >= threshold) + (observed >= threshold)
            table += np.bincount(cell, minlength=table.size).reshape(table.shape)
            table[(-1, -1) if threshold <= frame.dry else (0, 0)] += frame.pixels - len(observed)
        return {
            "member_error": np.abs(members - observed).sum(dtype=np.float64),
            "member_distance": (2 * np.arange(count) - count + 1) @ ordered,
            "variance": np.square(members - frame.mean.take(frame.active)).sum(dtype=np.float64),
            "ranks": ranks.reshape(count + 1, count + 1),
            "outcomes": outcomes,
        }

    def finish(self, sums: Sums) -> dict[str, Any]:
        count, pixels = len(sums["ranks"]) - 1, sums["pixels"]
        error = sums["member_error"] / count / pixels
        distance = sums["member_distance"] / count / pixels
        spread = np.sqrt(sums["variance"] / (count - 1) / pixels)
        histogram = np.zeros(count + 1)
        for below, equal in np.argwhere(sums["ranks"][:, :count]):
            histogram[below : below + equal + 1] += sums["ranks"][below, equal] / (equal + 1)
        quiet, events = np.moveaxis(sums["outcomes"], -1, 0)
        probability = np.arange(count + 1) / count
        return {
            "crps": error - distance / count,
            "fair_crps": error - distance / (count - 1),
            "spread": spread,
            "spread_error_ratio": spread * np.sqrt((1 + 1 / count) * pixels / sums["squared"]),
            "member_csi": events @ probability / (events.sum(-1) + quiet @ probability),
            "brier": (quiet @ probability**2 + events @ (1 - probability) ** 2) / pixels,
            "rank_histogram": histogram / histogram.sum(),
            "reliability": events / (quiet + events),
            "reliability_count": quiet + events,
        }


def _count(flags: np.ndarray) -> np.ndarray:
    """How many members are flagged at each pixel."""
    return flags.view(np.uint8).sum(0, dtype=np.min_scalar_type(len(flags))).astype(np.intp)
