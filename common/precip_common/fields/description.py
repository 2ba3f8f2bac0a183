"""What a model card says of the training data, and whether an input resembles that data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from precip_common.errors import InputError
from precip_common.fields.units import DBZ, RATE, THRESHOLDS

SERVED_FACTOR = 4  # a model serves scales within this factor of those it was trained on


@dataclass(frozen=True)
class Description:
    """The files, the quantity and the scales of some training data."""

    data: dict[str, list[str]] = field(default_factory=dict)  # the files of each split
    pixel_size: tuple[float, float] = (0, 0)  # metres: the least and the most
    time_step: tuple[float, float] = (0, 0)  # seconds, likewise
    synthetic: bool = False
    unreadable: tuple[str, ...] = ()  # files that were passed over
    quantity: str = "precip_rate"  # the name of the forecast variable
    units: str = RATE
    value_range: tuple[float, float] | None = None  # None for rain, which has no upper end
    thresholds: tuple[float, ...] = THRESHOLDS

    @property
    def scale(self) -> str:
        """The `quantity` to ask of `to_field`."""
        return {RATE: "rain", DBZ: "dbz"}.get(self.units, "native")

    @property
    def file_names(self) -> dict[str, list[str]]:
        """`data` without its folders."""
        return {split: sorted(Path(f).name for f in files) for split, files in self.data.items()}

    def check_range(self, spacing: tuple[float, float], step: float | None) -> dict[str, str]:
        """Notes for the output where pixels (m) or the step (s) are outside the trained range."""
        given = [("pixel size", self.pixel_size, "m", 1, metres) for metres in spacing]
        given += [("time step", self.time_step, "min", 60, step)] if step else []
        notes = {}
        for name, (low, high), unit, scale, value in given:
            text = (
                f"The {name} is {value / scale:.5g} {unit} and the model was trained on "
                f"{low / scale:.5g} to {high / scale:.5g} {unit}"
            )
            if not low / SERVED_FACTOR * 0.99 <= value <= high * SERVED_FACTOR * 1.01:
                raise InputError(
                    f"{text}: more than {SERVED_FACTOR} times outside. Resample the input, or "
                    "train on it."
                )
            if not low * 0.99 <= value <= high * 1.01:
                notes[name] = f"{text}."
        for note in notes.values():
            logging.getLogger(__name__).warning(note)
        return {"outside_training_range": " ".join(notes.values())} if notes else {}


def span(values: Sequence[float]) -> tuple[float, float]:
    """The least and the most."""
    return min(values), max(values)
