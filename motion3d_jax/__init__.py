"""Echo motion at each altitude, and forecasts by extrapolation along it."""

from typing import TYPE_CHECKING

from motion3d_jax.settings import Settings
from precip_common.system import System

if TYPE_CHECKING:
    from motion3d_jax.predictor import Extrapolator
    from motion3d_jax.report import MotionReport
    from precip_common.datasets.cases import DataSource
    from precip_common.datasets.inputs import Opener
    from precip_common.training.run import Run


class _Motion(System[Settings, "Extrapolator"]):
    settings = Settings
    configs = "motion", "slovak"

    def opener(self) -> Opener:
        from motion3d_jax.slovak import open_any

        return open_any

    def predictor(self) -> type[Extrapolator]:
        from motion3d_jax.predictor import Extrapolator

        return Extrapolator

    def report(self) -> type[MotionReport]:
        from motion3d_jax.report import MotionReport

        return MotionReport

    def source(self, settings: Settings, frames: int) -> DataSource:
        from motion3d_jax.data import open_source

        return open_source(settings, frames)

    def train(self, settings: Settings, run: Run) -> None:
        from motion3d_jax.stages import train

        train(settings, run)


SYSTEM = _Motion()
load = SYSTEM.load
