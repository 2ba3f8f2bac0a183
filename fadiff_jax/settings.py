"""FADiff's settings. The defaults are the paper's, or our best guess where it is silent."""

from dataclasses import dataclass

from precip_common.errors import InputError
from precip_common.settings import (
    DataSettings,
    EvaluationSettings,
    SystemSettings,
    TrainSettings,
    require_choice,
)

FACTOR = 4  # pixels along a latent cell's side
CHANNELS = 4  # values in a latent cell


@dataclass(frozen=True)
class Sevir:
    """How SEVIR is prepared and split."""

    resize: str = "bilinear"  # how 384 pixels become 128
    train_end: str = "2019-01-01"
    validation_end: str = "2019-06-01"
    url: str = "https://sevir.s3.amazonaws.com"  # the public bucket, or a mirror


@dataclass(frozen=True)
class Cikm:
    """Which part of CIKM is read."""

    height: int = 3  # 0.5, 1.5, 2.5 or 3.5 km, in the text files


@dataclass(frozen=True)
class Data(DataSettings):
    """The data set, and the windows to train on."""

    dataset: str = "radar"  # radar (any archive), sevir or cikm
    windows: int = 2000  # cached as latents for training; 0 takes all of SEVIR or CIKM
    crop: int = 0  # a step trains on random crops of the windows, this many pixels a side
    sevir: Sevir = Sevir()
    cikm: Cikm = Cikm()

    def __post_init__(self) -> None:
        require_choice("data.dataset", self.dataset, ("radar", "sevir", "cikm"))
        if self.dataset == "radar" and self.windows < 1:
            raise InputError("Say how many windows to draw from the archive with data.windows.")

    @property
    def named(self) -> bool:
        """A public data set needs no path."""
        return super().named or self.dataset != "radar"


@dataclass(frozen=True)
class Autoencoder:
    """The frame autoencoder."""

    kind: str = "ldm"  # the paper's; or shuffle, which works at the latent's resolution
    width: int = 128
    blocks: int = 2  # residual blocks per level

    def __post_init__(self) -> None:
        require_choice("model.autoencoder.kind", self.kind, ("ldm", "shuffle"))


@dataclass(frozen=True)
class Denoiser:
    """FAHT-Net."""

    width: int = 512
    depth: int = 6  # blocks down, and up again; one more lies between
    heads: int = 8
    patch: int = 2
    expansion: int = 4
    convolution: bool = True  # the ConvNeXt branch; otherwise a transformer's MLP
    kernel: int = 3
    frequency: str = "paper"  # none; paper (eq. 8); or spectral, a gate per frequency
    window: int = 0  # attention spans all frames of this many patches a side; 0 for the whole grid
    drop_path: float = 0.1  # in the last block

    def __post_init__(self) -> None:
        require_choice("model.denoiser.frequency", self.frequency, ("none", "paper", "spectral"))
        if self.width % self.heads or self.width % 4 or self.kernel % 2 == 0:
            raise InputError(
                "The denoiser's width must divide by 4 and by its heads, and its kernel be odd."
            )

    @property
    def blocks(self) -> int:
        return 2 * self.depth + 1


@dataclass(frozen=True)
class Model:
    """All that shapes the weights."""

    history: int = 6  # frames given
    context: int = 6  # the latest of them, whose latents the denoiser attends to
    leads: int = 6  # frames forecast at once
    autoencoder: Autoencoder = Autoencoder()
    denoiser: Denoiser = Denoiser()
    quantiles: int = 0  # the width of the quantile network, in place of an autoencoder; 0 for none
    horizon: int = 36  # with quantiles: the longest lead in training
    motion: bool = False  # the quantiles follow the rain's motion
    first_guess: bool = False  # format 1's shipped model, which predicts but no longer trains

    def __post_init__(self) -> None:
        if not 1 <= self.context <= self.history:
            raise InputError("model.context must be between 1 and model.history.")
        if self.motion and not (self.quantiles or self.first_guess):
            raise InputError("model.motion acts through the quantiles: set model.quantiles.")
        if self.quantiles and self.history < 2:
            raise InputError("model.quantiles needs a model.history of at least 2.")

    @property
    def multiple(self) -> int:
        """The number that a tile's sides must divide by."""
        return FACTOR * self.denoiser.patch * max(self.denoiser.window, 1)


@dataclass(frozen=True)
class Train:
    """The stages, and the weights of their losses' terms."""

    autoencoder: TrainSettings = TrainSettings(
        steps=100_000,
        batch=16,
        betas=(0.5, 0.9),
        clip=0.0,
        validate_every=2000,
        validation_examples=512,
    )
    denoiser: TrainSettings = TrainSettings(
        steps=200_000,
        batch=20,
        learning_rate=2e-4,
        warmup=2500,
        betas=(0.99, 0.99),
        weight_decay=0.03,
        average=0.9999,
        validate_every=2000,
        validation_examples=1000,
        patience=10,
    )
    quantiles: TrainSettings = TrainSettings(steps=0)
    calibration: TrainSettings = TrainSettings(steps=0)  # names a stage in runs of format 1
    kl_weight: float = 1e-6
    adversarial_weight: float = 0.5
    adversarial_start: float = 0.5  # as a share of the autoencoder's steps
    discriminator_width: int = 64
    spectrum_weight: float = 0.3  # in the denoiser's loss, with quantiles


@dataclass(frozen=True)
class Sampler:
    """How members are drawn."""

    solver: str = "euler"  # the paper's; dpm; or angular, for a model with quantiles
    calls: int = 50  # with quantiles, 0 leaves the denoiser out
    tile: int = 128  # the largest side, in pixels
    overlap: int = 32

    def __post_init__(self) -> None:
        require_choice("sampler.solver", self.solver, ("euler", "dpm", "angular"))
        if self.calls < 0:
            raise InputError(f"sampler.calls must be at least 0, not {self.calls}.")


@dataclass(frozen=True)
class Evaluation(EvaluationSettings):
    """The test report."""

    members: int = 1
    thresholds: tuple[float, ...] = ()  # by default those of the data set, or ours for rain
    peers: bool = False  # add S-PROG and STEPS, where pysteps is installed
    lpips: str = ""  # "hub", or a folder that holds the VGG16 backbone


@dataclass(frozen=True)
class Settings(SystemSettings):
    """Every section. `configs/` changes them."""

    system: str = "fadiff_jax"
    data: Data = Data()
    model: Model = Model()
    train: Train = Train()
    sampler: Sampler = Sampler()
    evaluation: Evaluation = Evaluation()

    def __post_init__(self) -> None:
        multiple = self.model.multiple
        if (
            self.data.size % multiple
            or self.data.crop % multiple
            or self.data.crop > self.data.size
        ):
            raise InputError(
                f"data.size and data.crop, which is no larger, must divide by {multiple}."
            )
        if not (self.sampler.calls or self.model.quantiles):
            raise InputError("sampler.calls must be at least 1 for a model with an autoencoder.")
        if self.model.quantiles and self.sampler.solver != "angular":
            raise InputError("With model.quantiles the only sampler.solver is angular.")
