"""Scores of events, where an event is a value at or above a threshold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from precip_common.verification.frame import Family, Frame, Sums


@dataclass(frozen=True)
class Contingency(Family):
    """Scores of the table of hits H, misses M, false alarms F and correct rejections R.

        CSI = H / (H + M + F)       POD = H / (H + M)       FAR = F / (H + F) = 1 - precision
        ETS = (H - C) / (H + M + F - C), with C = (H + M)(H + F) / N the hits by chance
        HSS = 2 (H R - F M) / ((H + M)(M + R) + (H + F)(F + R))
        frequency bias = (H + F) / (H + M)

    `csi_poolP` is the CSI of the maxima of blocks of P x P pixels, which forgives small shifts.
    Blocks start at the first row and column; incomplete ones at the far edges count too.

    `frame_csi` and `frame_hss` are means of each image's own score, with 0 where that is undefined.
    """

    thresholds: tuple[float, ...]
    pools: tuple[int, ...]

    def sums(self, frame: Frame) -> Sums:
        counts = np.zeros((1 + len(self.pools), 3, len(self.thresholds)), np.int64)
        for t, threshold in enumerate(self.thresholds):
            pair = frame.events(frame.matched, threshold), frame.events(frame.observed, threshold)
            for p, size in enumerate((1, *self.pools)):
                forecast, observed = (_any_in_block(events, size) for events in pair)
                counts[p, :, t] = [
                    np.count_nonzero(events) for events in (forecast & observed, forecast, observed)
                ]
        with np.errstate(invalid="ignore", divide="ignore"):
            own = _table_scores(counts[0], frame.pixels)
        images = np.nan_to_num([own["csi"], own["hss"]])
        return {"events": counts, "image_scores": images, "images": np.int64(frame.pixels > 0)}

    def finish(self, sums: Sums) -> dict[str, Any]:
        table, *blocks = (_table_scores(counts, sums["pixels"]) for counts in sums["events"])
        csi, hss = sums["image_scores"] / sums["images"]
        pooled = {f"csi_pool{n}": block["csi"] for n, block in zip(self.pools, blocks, strict=True)}
        return table | pooled | {"frame_csi": csi, "frame_hss": hss}


def _table_scores(counts: np.ndarray, pixels: Any) -> dict[str, np.ndarray]:
    hits, forecast, observed = counts.astype(np.float64)  # products outgrow 64-bit integers
    union, chance = forecast + observed - hits, forecast * observed / pixels
    return {
        "csi": hits / union,
        "ets": (hits - chance) / (union - chance),
        "hss": 2 * (hits - chance) / (forecast + observed - 2 * chance),
        "pod": hits / observed,
        "far": (forecast - hits) / forecast,
        "precision": hits / forecast,
        "frequency_bias": forecast / observed,
    }


def _any_in_block(events: np.ndarray, size: int) -> np.ndarray:
    if size == 1:
        return events
    for _ in "yx":
        blocks = events[::size].copy()
        for offset in range(1, size):
            rows = events[offset::size]
            blocks[: len(rows)] |= rows
        events = blocks.T
    return events


@dataclass(frozen=True)
class Fractions(Family):
    """The fractions skill score: FSS = 2 sum(f o) / (sum(f^2) + sum(o^2)).

    f and o count the forecast and observed events in a square window, `scale` pixels wide, around
    each scored pixel. Nothing outside the grid or the coverage is an event, as in pysteps.
    """

    thresholds: tuple[float, ...]
    scales: tuple[int, ...]

    def sums(self, frame: Frame) -> Sums:
        moments = np.zeros((len(self.scales), 2, len(self.thresholds)))
        for t, threshold in enumerate(self.thresholds):
            pair = np.stack([frame.events(f, threshold) for f in (frame.matched, frame.observed)])
            for s, scale in enumerate(self.scales):
                counts = window_sums(pair, scale)
                if frame.pixels < frame.scored.size:
                    counts *= frame.scored
                counts = counts.astype(np.float32)  # for one row's sum; rows add up in 64 bits
                rows = np.vecdot(*counts), np.vecdot(counts, counts)
                moments[s, :, t] = [row.sum(dtype=np.float64) for row in rows]
        return {"fractions": moments}

    def finish(self, sums: Sums) -> dict[str, Any]:
        return {
            f"fss_{scale}": 2 * overlap / total
            for scale, (overlap, total) in zip(self.scales, sums["fractions"], strict=True)
        }


def window_sums(events: np.ndarray, size: int) -> np.ndarray:
    """Counts of `events` (..., y, x) in the window of `size` x `size` around each pixel.

    Runs of 1, 2, 4, ... pixels are added in the narrowest integers that hold the count: a few
    vector additions, where a cumulative sum is a serial one. An even window reaches one pixel
    further back than forward, as SciPy's does.
    """
    *leading, height, width = events.shape
    rows, columns, start = height + size, width + size - 1, size // 2
    padded = np.zeros((*leading, rows, columns), np.min_scalar_type(size))
    padded[..., start : start + height, start : start + width] = events
    across = _run_sums(padded.reshape(*leading, -1), size, 1)
    down = _run_sums(across.astype(np.min_scalar_type(size * size), copy=False), size, columns)
    return down[..., : height * columns].reshape(*leading, height, columns)[..., :width]


def _run_sums(values: np.ndarray, size: int, stride: int) -> np.ndarray:
    """Sums of `size` entries, `stride` apart along the last axis."""
    if size == 1:
        return values
    half, shift = _run_sums(values, size // 2, stride), size // 2 * stride
    total = half[..., :-shift] + half[..., shift:]
    return total[..., :-stride] + values[..., 2 * shift :] if size % 2 else total
