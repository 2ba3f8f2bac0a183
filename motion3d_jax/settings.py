"""The motion system's settings. The defaults are the paper's."""

from dataclasses import dataclass

from precip_common.errors import InputError
from precip_common.settings import (
    DataSettings,
    EvaluationSettings,
    SystemSettings,
    TrainSettings,
    require_choice,
)


@dataclass(frozen=True)
class Data(DataSettings):
    """The windows to train on."""

    size: int = 512
    leads: int = 16  # frames after the input that the loss sees


@dataclass(frozen=True)
class Quality:
    """Quality control (section III-C)."""

    rho_hv: float = 0.6  # echoes with a lower copolar correlation are removed
    opening: int = 4  # echoes that a diamond of this radius does not fit are removed; 0 keeps all
    core: float = 40.0  # dBZ; the opening spares what is stronger
    core_reach: int = 3  # and what lies within so many pixels of that


@dataclass(frozen=True)
class Model:
    """The U-Net, and what it is given."""

    history: int = 8  # frames given
    levels: int = 8  # a volume is pooled to so many; 1 is the column maximum; 0 keeps all
    width: int = 16  # channels at the finest scale, doubled at each coarser one
    depth: int = 4  # halvings of the grid
    dropout: float = 0.1
    first_guess: bool = False  # the U-Net corrects Lucas-Kanade instead of reading the frames
    evolution: bool = False  # it also follows broad patterns, and lets rain areas widen or shrink

    def __post_init__(self) -> None:
        if self.history < 2 or self.width < 1 or min(self.levels, self.depth) < 0:
            raise InputError(
                "model.history must be at least 2, model.width at least 1, and model.levels and "
                "model.depth at least 0."
            )


@dataclass(frozen=True)
class Train:
    """The optimisation and its loss."""

    motion: TrainSettings = TrainSettings(
        steps=100_000,
        batch=8,  # slices, which are the levels of one sequence
        schedule="exponential",
        clip=0.0,
        average=0.0,
        validate_every=1000,
        validation_examples=743 * 8,  # every level of every sequence, or fewer if levels are pooled
        patience=16,
    )
    loss: str = "sequence"  # the paper's eq. 3; or path, the error of the forecast itself
    scales: int = 8  # of the sequence loss
    # Eq. 6. The paper's 0.5 goes with a Sobel filter that gives 8 times the divergence.
    beta: float = 8 / 9

    def __post_init__(self) -> None:
        require_choice("train.loss", self.loss, ("sequence", "path"))
        if not 0 <= self.beta < 1 or self.scales < 1:
            raise InputError("train.beta must be in [0, 1), and train.scales at least 1.")


@dataclass(frozen=True)
class Prediction:
    """How trained weights are used."""

    network: bool = True  # False gives the untrained first guess alone
    coupling: bool = False  # levels share their motion unless the echoes show otherwise
    tile: int = 512  # the largest side that the paper's U-Net takes at once


@dataclass(frozen=True)
class Evaluation(EvaluationSettings):
    """The test report."""

    size: int = 512  # a case is cropped to this many pixels a side; 0 keeps the grid
    scored: int = 320  # the side of the central square that is scored; 0 scores all
    thresholds: tuple[float, ...] = (1.0, 5.0, 10.0)  # mm/h
    peers: bool = False  # add pysteps' motion methods, where it is installed


@dataclass(frozen=True)
class Settings(SystemSettings):
    """Every section. `configs/` changes them."""

    system: str = "motion3d_jax"
    seed: int = 1
    data: Data = Data()
    quality: Quality = Quality()
    model: Model = Model()
    train: Train = Train()
    prediction: Prediction = Prediction()
    evaluation: Evaluation = Evaluation()

    def __post_init__(self) -> None:
        if self.data.leads < 1:
            raise InputError(f"data.leads must be at least 1, not {self.data.leads}.")
        coarsest = max(2 ** (self.train.scales - 1), 8)
        if self.data.size % coarsest or self.data.size < 3 * coarsest:
            raise InputError(
                f"With train.scales={self.train.scales}, data.size must be a multiple of "
                f"{coarsest} and at least {3 * coarsest}, not {self.data.size}."
            )

    @property
    def leads(self) -> int:
        """The network has none of its own."""
        return self.data.leads
