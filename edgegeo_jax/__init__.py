"""EdgeGeoDiff (Zhang et al. 2026): rain on a grid 2 to 16 times finer, as an ensemble."""

from typing import TYPE_CHECKING

from edgegeo_jax.settings import Settings
from precip_common.system import System

if TYPE_CHECKING:
    from edgegeo_jax.predictor import Downscaler
    from edgegeo_jax.report import DownscalingReport
    from precip_common.datasets.cases import DataSource
    from precip_common.training.run import Run


class _Downscaling(System[Settings, "Downscaler"]):
    settings = Settings
    configs = "downscale", "edgegeo"
    options = "members", "seed", "terrain", "factor"

    def predictor(self) -> type[Downscaler]:
        from edgegeo_jax.predictor import Downscaler

        return Downscaler

    def report(self) -> type[DownscalingReport]:
        from edgegeo_jax.report import DownscalingReport

        return DownscalingReport

    def source(self, settings: Settings, frames: int) -> DataSource:
        from edgegeo_jax.data import open_source

        return open_source(settings, frames)

    def train(self, settings: Settings, run: Run) -> None:
        from edgegeo_jax.stages import train

        train(settings, run)


SYSTEM = _Downscaling()
load = SYSTEM.load
