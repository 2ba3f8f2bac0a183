"""FADiff: an ensemble nowcast by diffusion in an autoencoder's latent space."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fadiff_jax.predictor import Nowcaster


def load(workdir: str | Path | None = None) -> "Nowcaster":
    """The shipped model, or that of a run's folder or an export."""
    from fadiff_jax.predictor import Nowcaster
    from precip_common.training.weights import load_weights

    return Nowcaster(load_weights(__name__, workdir))
