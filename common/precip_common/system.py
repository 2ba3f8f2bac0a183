"""What a system supplies to the command line. Imports no JAX, so that `--help` is quick."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

from precip_common.settings import SystemSettings

if TYPE_CHECKING:
    from precip_common.datasets.cases import DataSource
    from precip_common.datasets.inputs import Opener
    from precip_common.predictor import Predictor
    from precip_common.training.run import Run
    from precip_common.verification.evaluation import Report


class System[S: SystemSettings, P: Predictor[Any]](ABC):
    """Each method imports its part when it is called, so that a mode loads only what it uses."""

    settings: type[S]  # its `system` names the package, which holds `weights.npz`
    configs: tuple[str, ...]  # the shipped weights' recipe first
    options: tuple[str, ...] = ("steps",)  # the flags that its predictor's `forecast` takes

    @abstractmethod
    def predictor(self) -> type[P]:
        """The class that forecasts with trained weights."""

    @abstractmethod
    def train(self, settings: S, run: Run) -> None:
        """Describes the data to `run`, and fits each stage."""

    def source(self, settings: S, frames: int) -> DataSource:
        """The data that `settings.data` names, for windows of `frames` frames."""
        from precip_common.datasets.archive import open_archive

        return open_archive(settings.data, frames)

    def opener(self) -> Opener:
        """What opens `--input`."""
        from precip_common.io import open_rain

        return open_rain

    def report(self) -> type[Report[P]]:
        """The class that poses its test cases and describes the results."""
        from precip_common.verification.evaluation import Report

        return Report

    def load(self, workdir: str | Path | None = None) -> P:
        """The shipped model, or that of a run's folder or an export."""
        from precip_common.weights import load_weights

        return self.predictor()(load_weights(self.settings, workdir))
