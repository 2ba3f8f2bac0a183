"""FADiff: an ensemble nowcast by diffusion: the paper's, and ours in `quantile`."""

from typing import TYPE_CHECKING

from fadiff_jax.settings import Settings
from precip_common.system import System

if TYPE_CHECKING:
    from fadiff_jax.predictor import Nowcaster
    from fadiff_jax.report import NowcastReport
    from precip_common.datasets.cases import DataSource
    from precip_common.training.run import Run


class _Nowcasting(System[Settings, "Nowcaster"]):
    settings = Settings
    configs = "nowcast", "sevir", "cikm"
    options = "steps", "members", "seed"

    def predictor(self) -> type[Nowcaster]:
        from fadiff_jax.predictor import Nowcaster

        return Nowcaster

    def report(self) -> type[NowcastReport]:
        from fadiff_jax.report import NowcastReport

        return NowcastReport

    def source(self, settings: Settings, frames: int) -> DataSource:
        from fadiff_jax.data import open_source

        return open_source(settings, frames)

    def train(self, settings: Settings, run: Run) -> None:
        if settings.model.quantiles:
            from fadiff_jax.quantile.stages import train
        else:
            from fadiff_jax.stages import train

        train(settings, run)


SYSTEM = _Nowcasting()
load = SYSTEM.load
