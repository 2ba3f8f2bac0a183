"""Echo motion at each altitude, and forecasts by extrapolation along it."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from motion3d_jax.predictor import Extrapolator


def load(workdir: str | Path | None = None) -> "Extrapolator":
    """The shipped model, or that of a run's folder or an export."""
    from motion3d_jax.predictor import Extrapolator
    from precip_common.training.weights import load_weights

    return Extrapolator(load_weights(__name__, workdir))
