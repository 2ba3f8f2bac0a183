"""EdgeGeoDiff (Zhang et al. 2026): rain on a grid four times finer, as an ensemble."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edgegeo_jax.predictor import Downscaler


def load(workdir: str | Path | None = None) -> "Downscaler":
    """The shipped model, or that of a run's folder or an export."""
    from edgegeo_jax.predictor import Downscaler
    from precip_common.training.weights import load_weights

    return Downscaler(load_weights(__name__, workdir))
