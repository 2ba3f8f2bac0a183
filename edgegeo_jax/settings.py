"""EdgeGeoDiff's settings. The defaults are the paper's. Imports no JAX."""

from dataclasses import dataclass

from precip_common.errors import InputError
from precip_common.settings import (
    DataSettings,
    EvaluationSettings,
    SystemSettings,
    TrainSettings,
    require_choice,
)

FACTOR = 4  # fine pixels along a coarse cell's side, in one pass of the networks
GROUP = 8  # members that share out each pixel's quantiles
TERRAIN_FACTORS = (
    "elevation",
    "slope",
    "slope_gradient",
    "aspect",
    "aspect_gradient",
    "relief",
    "roughness",
)
FIRST_TRAINING = TrainSettings(steps=14_600, batch=128, clip=0.0, average=0.0)  # 200 epochs
DIFFUSION_TRAINING = TrainSettings(steps=500_000, validate_every=5000, clip=0.0)


@dataclass(frozen=True)
class Data(DataSettings):
    """Training pairs. `path` holds the fine rain, and `size` counts its pixels."""

    coarse_path: str = ""  # the user's own coarse files; otherwise block means of the fine rain
    terrain_path: str = ""  # a file, folder or glob of elevation, matched by coordinates
    terrain_dropout: float = 0.0  # the share of training windows whose terrain is withheld
    halved_share: float = 0.0  # the share that is first averaged to half the resolution, or less
    largest_cell: float = 0.0  # metres that this averaging may give a coarse cell; 0 only halves
    smoothed_share: float = 0.0  # the share that is blurred, as gridded products often are
    accumulated_share: float = 0.0  # the share that is a mean over up to an hour
    dithered_share: float = 0.0  # of the other windows: classed values are spread in their class
    intensity_range: float = 1.0  # rain is scaled by up to this factor, either way
    spacing_range: float = 1.0  # likewise the stated pixel size, lest it name the radar
    balance: float = 0.0  # from 0, where each frame counts, to 1, where each grid counts the same

    def __post_init__(self) -> None:
        for name in ("intensity_range", "spacing_range"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1, not {getattr(self, name)}.")


@dataclass(frozen=True)
class First:
    """The deterministic stage."""

    network: str = "prehfan"  # or conserving (ours), or bicubic (no first stage)
    widths: tuple[int, ...] = (64, 32)  # prehfan: hidden layers; conserving: one per block
    theta: float = 0.7  # of the central difference convolutions
    roughness: int = 0  # conserving: how many measures of the surroundings' roughness it learns

    def __post_init__(self) -> None:
        require_choice("model.first.network", self.network, ("prehfan", "conserving", "bicubic"))


@dataclass(frozen=True)
class Denoiser:
    """The denoiser."""

    width: int = 64
    multipliers: tuple[int, ...] = (1, 2, 4, 8, 8)
    blocks: int = 2  # per level on the way down; one more on the way up
    attention_levels: int = 2  # self-attention at this many of the last levels, and in the middle
    dropout: float = 0.2
    patch: int = 1  # the first level works on blocks of this many pixels a side
    local: bool = False  # no group norms; the noise level scales the features as well
    geo_encoder: bool = True
    geo_width: int = 64  # times `multipliers`
    geo_kernels: tuple[int, ...] = (7, 11, 21)
    edge_module: bool = True
    edge_window: int = 0  # tokens along the side of its attention's windows; 0 for one window
    groups: int = 32  # of a group norm, at most. With one channel each, it erases the noise level
    network: str = "unet"  # or gated (ours), which has one level, no attention and no dropout

    @property
    def multiple(self) -> int:
        """The number of coarse cells that must divide a field's sides."""
        window = self.edge_window if self.edge_module and self.edge_window else 1
        return -(-self.patch * 2 ** (len(self.multipliers) - 1) * window // FACTOR)

    def __post_init__(self) -> None:
        require_choice("model.unet.network", self.network, ("unet", "gated"))
        require_choice("model.unet.patch", self.patch, (1, 2, 4))
        require_choice("model.unet.edge_window", self.edge_window, (0, 2, 4, 8, 16))
        if self.blocks < 1 or not self.multipliers:
            raise InputError("model.unet needs at least one block and one multiplier.")
        if self.network == "gated" and (self.patch, self.multipliers) != (FACTOR, (1,)):
            raise InputError(f"The gated denoiser needs patch={FACTOR} and multipliers=(1,).")
        if any(taps % 2 == 0 for taps in self.geo_kernels):
            raise InputError(f"model.unet.geo_kernels must be odd, not {self.geo_kernels}.")


@dataclass(frozen=True)
class Model:
    """All that shapes the weights."""

    first: First = First()
    unet: Denoiser = Denoiser()
    terrain_factors: tuple[str, ...] = TERRAIN_FACTORS[:5]
    residual: bool = True  # diffuse the first stage's error, or else the field itself
    space: str = "linear"  # of that error: linear, relative (to the rain), or root (of the rain)
    prediction: str = "noise"  # noise, on the paper's chain; velocity or shortcut: see `targets`
    chain_steps: int = 1500
    conserve: bool = False  # scale every coarse cell's pixels to its value
    brief: int = 0  # blocks of a conserving first stage that a second pass runs; 0 for all
    quantiles: bool = False  # predict each pixel's, for groups of members to take: see `quantiles`

    @property
    def uses_terrain(self) -> bool:
        return self.unet.geo_encoder and bool(self.terrain_factors)

    def __post_init__(self) -> None:
        require_choice("model.space", self.space, ("linear", "relative", "root"))
        require_choice("model.prediction", self.prediction, ("noise", "velocity", "shortcut"))
        needed = self.space == "root" and self.unet.network == "gated" and self.conserve
        if self.quantiles and not needed:
            raise InputError("model.quantiles needs space=root, unet.network=gated and conserve.")
        for name in self.terrain_factors:
            require_choice("A terrain factor", name, TERRAIN_FACTORS)


@dataclass(frozen=True)
class FirstLoss:
    """Weights of the first stage's terms: see `losses`."""

    fft: float = 1.0
    haar: float = 0.5
    edge: float = 0.2
    amplitude: float = 0.0
    relative: float = 0.0
    spread: float = 0.0


@dataclass(frozen=True)
class DiffusionLoss:
    """Weights of the second stage's terms: see `losses`."""

    denoising: float = 1.0
    crps: float = 0.0
    texture: float = 0.0
    spectrum: float = 0.0
    quantiles: float = 0.0  # this and the next count only with `model.quantiles`
    mean: float = 0.0

    @property
    def scores_members(self) -> bool:
        return bool(self.crps or self.texture or self.spectrum)


@dataclass(frozen=True)
class Train:
    """The stages and their losses."""

    first: TrainSettings = FIRST_TRAINING
    diffusion: TrainSettings = DIFFUSION_TRAINING
    first_loss: FirstLoss = FirstLoss()
    diffusion_loss: DiffusionLoss = DiffusionLoss()
    norm: int = 1  # of the denoising error: 1 as in SR3, or 2, which learns the true score

    def __post_init__(self) -> None:
        require_choice("train.norm", self.norm, (1, 2))


@dataclass(frozen=True)
class Sampler:
    """How members are drawn."""

    calls: int = 0  # of the denoiser per field; 0 is the paper's ancestral chain, every step
    members: int = 1  # unless the caller says
    tile: int = 128  # fine pixels along a tile's side, at most
    overlap: int = 32
    keyed: bool = False  # noise from a JAX key, as in `cascade.draw_member`; or else from NumPy
    temperature: float = 1.0  # scales a member's departure from the first stage
    coupled: bool = True  # members take the pixels' quantiles, if the model predicts them
    lifetime: float = 0.0  # minutes that the detail in a 4 km cell lasts; 0 draws each time anew

    def __post_init__(self) -> None:
        for name in ("calls", "temperature", "lifetime"):
            if not getattr(self, name) >= 0:
                raise InputError(f"sampler.{name} must be at least 0, not {getattr(self, name)}.")
        if not 0 <= self.overlap < self.tile:
            raise InputError(f"sampler.overlap must be from 0 to below the tile's {self.tile}.")


@dataclass(frozen=True)
class Evaluation(EvaluationSettings):
    """The test report."""

    cases: int = 339  # fields; 0 for all
    size: int = 128  # each is cut to its wettest part of this size; 0 for whole fields
    thresholds: tuple[float, ...] = (0.1, 0.5, 1.0, 2.0, 5.0, 10.0)
    data_range: float = 125.0  # mm/h, for PSNR and SSIM: what the paper's PSNR and RMSE imply
    calls: tuple[int, ...] = ()  # also score the model with each of these numbers of calls
    forest: bool = False  # add random-forest importances to the terrain analysis


@dataclass(frozen=True)
class Settings(SystemSettings):
    """Every section. `configs/` changes them."""

    system: str = "edgegeo_jax"
    data: Data = Data()
    model: Model = Model()
    train: Train = Train()
    sampler: Sampler = Sampler()
    evaluation: Evaluation = Evaluation()

    history, leads = 1, 0  # a single time can be refined

    def check_training(self) -> None:
        """Refuses settings that are sound one by one, but do not train together."""
        multiple = max(16, FACTOR * self.model.unet.multiple)  # 16 for the Haar loss's four levels
        if self.data.size < 1 or self.data.size % multiple:
            raise InputError(f"data.size must be a multiple of {multiple}, not {self.data.size}.")
        if self.model.first.network == "bicubic" and self.train.first.steps:
            raise InputError("A bicubic first stage has no weights: set train.first.steps to 0.")
        if self.train.diffusion_loss.scores_members != (self.model.prediction == "shortcut"):
            raise InputError(
                "The crps, texture and spectrum of train.diffusion_loss are what trains "
                "model.prediction=shortcut. Set them to 0 without it, and one above 0 with it."
            )
