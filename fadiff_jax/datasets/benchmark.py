"""What a benchmark holds, and how its stored sequences become windows."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from precip_common.errors import InputError

if TYPE_CHECKING:
    import grain

SPLITS = ("train", "validation", "test")
SIZE = 128
MISSING = 255  # the stored byte of a pixel that was not observed

Records = Sequence[Mapping[str, Any]]  # prepared sequences: "frames" is uint8 (time, y, x)
Selection = tuple[Records, Sequence[int]]  # and the indices of those that belong to a split


@dataclass(frozen=True)
class Description:
    """What is known of a benchmark without its files."""

    name: str
    quantity: str  # the variable's name
    units: str
    value_range: tuple[float, float]  # what the bytes 0 and 255 stand for
    thresholds: tuple[float, ...]
    spacing: float  # metres
    step: float  # seconds
    length: int  # frames in a sequence

    def stride(self, frames: int) -> int:
        """Frames between the starts of windows: half a window, as in Earthformer and PreDiff."""
        if not 1 <= frames <= self.length:
            raise InputError(
                f"A {self.name} sequence has {self.length} frames, so it has no window of "
                f"{frames}. Use fewer input or output frames."
            )
        return max(frames // 2, 1)


SEVIR = Description("SEVIR", "vil", "VIL", (0, 255), (16, 74, 133, 160, 181, 219), 3000, 600, 25)
CIKM = Description("CIKM", "reflectivity", "dBZ", (-10, 85), (10, 20, 30, 40), 1000, 360, 15)
DESCRIPTIONS = {"sevir": SEVIR, "cikm": CIKM}


@dataclass(frozen=True)
class Benchmark(Description):
    """Each split is finite. An item is float32 (frames, 128, 128) in `units`, NaN where missing."""

    splits: dict[str, grain.MapDataset]
    protocol: str  # how the windows were made, for reports
    files: dict[str, list[str]]


class Windows:
    """Every window of the selected sequences, in their order, padded with NaN to 128 x 128."""

    def __init__(self, about: Description, selections: Sequence[Selection], frames: int) -> None:
        self._selections, self._frames = selections, frames
        self._firsts = [0, *itertools.accumulate(len(indices) for _, indices in selections)]
        self._starts = range(0, about.length - frames + 1, about.stride(frames))
        self._values = np.linspace(*about.value_range, 256).astype(np.float32)
        self._values[MISSING] = np.nan
        self.sequences = self._firsts[-1]

    def __len__(self) -> int:
        return self.sequences * len(self._starts)

    def __getitem__(self, index: int) -> np.ndarray:
        sequence, window = divmod(index, len(self._starts))
        part = bisect.bisect_right(self._firsts, sequence) - 1
        records, indices = self._selections[part]
        stored = records[int(indices[sequence - self._firsts[part]])]["frames"]
        stored = stored[self._starts[window] :][: self._frames]
        margins = [((SIZE - n) // 2, (SIZE - n + 1) // 2) for n in stored.shape[1:]]
        return self._values.take(np.pad(stored, [(0, 0), *margins], constant_values=MISSING))


def assemble(
    about: Description,
    selections: Mapping[str, Sequence[Selection]],
    files: dict[str, list[str]],
    frames: int,
    protocol: str,
) -> Benchmark:
    """The windows of each split's sequences, with their counts in the protocol."""
    import grain

    windows = {split: Windows(about, selections[split], frames) for split in SPLITS}
    sequences = " / ".join(f"{split.sequences:,}" for split in windows.values())
    counts = " / ".join(f"{len(split):,}" for split in windows.values())
    return Benchmark(
        **vars(about),
        splits={name: grain.MapDataset.source(split) for name, split in windows.items()},
        protocol=(
            f"{protocol} Training / validation / test: {sequences} sequences, cut into {counts} "
            f"windows of {frames} frames with a stride of {about.stride(frames)}."
        ),
        files=files,
    )
