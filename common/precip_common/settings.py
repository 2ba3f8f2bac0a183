"""Settings that every system has, and their way to and from a config. Imports no JAX."""

import dataclasses
import numbers
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ml_collections import ConfigDict

from precip_common.errors import InputError

RECORD = "run.json"  # holds a run's settings, and so marks its folder
READING = ("units", "time_step", "pixel_size", "zr", "variable", "radius")


@dataclass(frozen=True)
class DataSettings:
    """Where training data comes from and how it is cut."""

    path: str = ""  # a folder, glob or file of radar data
    synthetic: bool = False  # without `path`, use synthetic storms
    size: int = 128  # pixels along a window's side
    validation_share: float = 0.1  # of the dates
    test_share: float = 0.1
    validation_dates: tuple[str, ...] = ()  # YYYY-MM-DD; replaces the share
    test_dates: tuple[str, ...] = ()
    units: str = ""  # for files that do not state them
    time_step: float = 0.0  # minutes, likewise
    pixel_size: float = 0.0  # metres, likewise
    zr: tuple[float, ...] = ()  # (a, b) of Z = a R^b, likewise
    variable: str = ""  # which to read, where there is a choice
    radius: float = 0.0  # metres that a polar volume's grid reaches

    @property
    def named(self) -> bool:
        """Whether these settings name any data."""
        return bool(self.path or self.synthetic)

    @property
    def reading(self) -> dict[str, Any]:
        """The options for `open_rain`."""
        return {name: getattr(self, name) or None for name in READING}


@dataclass(frozen=True)
class TrainSettings:
    """The optimisation of one stage."""

    steps: int = 1000
    batch: int = 8  # over all devices
    learning_rate: float = 1e-4
    warmup: int = 0
    schedule: str = "constant"  # after the warm-up: constant, cosine or exponential
    decay: float = 0.95  # per validation, for the exponential schedule
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    clip: float = 1.0  # the gradient's largest norm; 0 for no limit
    average: float = 0.999  # the weight average's rate; 0 for none
    validate_every: int = 500  # also the interval of checkpoints
    validation_examples: int = 64
    patience: int = 0  # validations without gain before stopping; 0 never stops
    accumulate: int = 1  # parts that a batch is computed in
    remat: bool = False  # recompute each block's activations in the backward pass
    fsdp: bool = False  # shard the weights and the optimiser over the devices

    def __post_init__(self) -> None:
        for name in ("batch", "validate_every", "validation_examples", "accumulate"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1, not {getattr(self, name)}.")
        require_choice("schedule", self.schedule, ("constant", "cosine", "exponential"))


@dataclass(frozen=True)
class EvaluationSettings:
    """Which cases a report scores."""

    split: str = "test"  # or all, the training data included
    cases: int = 0  # 0 scores every window
    size: int = 0  # a case is cropped to this many pixels a side; 0 keeps the grid

    def __post_init__(self) -> None:
        require_choice("evaluation.split", self.split, ("test", "all"))


@dataclass(frozen=True)
class SystemSettings:
    """The sections that every system has. Each narrows their types, and adds its own."""

    system: str = ""  # the package
    name: str = ""
    seed: int = 0
    init_from: str = ""  # "shipped", a run or an export
    init_stages: tuple[str, ...] = ()  # take only these from there; the others may then differ
    data: DataSettings = field(default_factory=DataSettings)
    model: Any = None  # all that shapes the weights
    train: Any = None  # with a `TrainSettings` under each stage's name
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)

    @property
    def history(self) -> int:
        """The frames that a forecast is given."""
        return self.model.history

    @property
    def leads(self) -> int:
        """The later frames that it predicts by default; 0 for a model of the same times."""
        return self.model.leads

    @property
    def frames(self) -> int:
        """The length of a training window."""
        return self.history + self.leads


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Refuses a `value` that is not among the `choices`."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}; choose one of {', '.join(map(str, choices))}.")


def require_count(name: str, value: object, least: int = 1) -> None:
    """Refuses a `value` that is no whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def flattened(settings: Any) -> dict[str, Any]:
    """Every value of a dataclass of settings, under names such as "sampler.calls"."""
    flat: dict[str, Any] = {}
    for name, value in vars(settings).items():
        if dataclasses.is_dataclass(value):
            flat |= {f"{name}.{key}": inner for key, inner in flattened(value).items()}
        else:
            flat[name] = value
    return flat


def to_config(settings: Any) -> ConfigDict:
    """A dataclass of settings as a config whose fields can be changed, but not added to."""
    return ConfigDict(dataclasses.asdict(settings)).lock()


def from_config[T](cls: type[T], config: Mapping[str, Any] | ConfigDict) -> T:
    """A config, or its JSON, as nested frozen dataclasses. Absent fields keep their defaults."""
    types = typing.get_type_hints(cls)

    def convert(kind: Any, value: Any) -> Any:
        if dataclasses.is_dataclass(kind):
            return from_config(typing.cast(type, kind), value)
        return tuple(value) if isinstance(value, list) else value

    return cls(**{name: convert(types[name], value) for name, value in config.items()})


def changed[T](settings: T, changes: Mapping[str, Any]) -> T:
    """`settings` with new values under names such as "sampler.calls"."""
    config = to_config(settings)
    try:
        config.update_from_flattened_dict(changes)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"These settings do not fit: {error}") from error
    return from_config(type(settings), config)


def check_variant(variant: str, *others: str) -> bool:
    """Whether a config was asked for as `NAME.py:tiny`. `others` are its further variants."""
    if variant not in ("", "tiny", *others):
        known = " and :".join(("tiny", *others))
        raise InputError(f"There is no variant :{variant}; this config has :{known}.")
    return variant == "tiny"
