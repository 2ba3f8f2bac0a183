"""Trained weights with their model card, from a run or from one exported file."""

import dataclasses
import hashlib
import json
import logging
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from precip_common.backend import Params
from precip_common.errors import InputError
from precip_common.fields.description import Description
from precip_common.files import replacing
from precip_common.settings import RECORD, SystemSettings, changed, flattened, from_config

FORMAT_VERSION = 2  # 1 lacks some settings, which then take their defaults
SHIPPED = "shipped"
SEAL = "checksums.json"  # in a checkpoint


@dataclass
class ModelCard[S: SystemSettings]:
    """All that is known of some weights. `run.json` and an export store it as a flat record."""

    settings: S
    trained_on: Description = field(default_factory=Description)
    constants: dict[str, Any] = field(default_factory=dict)  # the normalisation, as measured
    parameters: dict[str, int] = field(default_factory=dict)  # how many each stage keeps
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)  # how each stage went
    devices: int = 1
    changes: list[dict[str, Any]] = field(default_factory=list)  # of settings, on resuming

    @property
    def unfinished(self) -> str:
        """How far training came, if it was stopped or is still going on. Otherwise empty."""
        for name, stage in self.stages.items():
            step = stage.get("step")
            patient = flattened(self.settings).get(f"train.{name}.patience")
            ended = step is not None and (step >= stage["steps"] or patient)  # in format 1
            if not stage.get("finished", ended):
                reached = "stopped short" if step is None else f"has reached step {step}"
                return f"Training is unfinished: the {name} stage {reached} of {stage['steps']}."
        return ""

    @property
    def fine_tuning(self) -> dict[str, str]:
        """What training did for each stage that started from trained weights."""
        found = {}
        for name, stage in self.stages.items():
            if not stage.get("step") or (before := stage.get("first_validation")) is None:
                continue
            found[name] = (
                f"The {name} stage's validation loss went from {before:.4g} to "
                f"{stage['best_validation']:.4g}, at step {stage['best_step']}."
                if stage["best_step"]
                else f"Fine-tuning did not help the {name} stage: in {stage['step']} steps its "
                f"validation loss never fell below {before:.4g}. It keeps the weights that it "
                f"started from; try a lower train.{name}.learning_rate, or more data."
            )
        return found

    def record(self) -> dict[str, Any]:
        """The card in JSON's types."""
        own = asdict(self)
        head = {"format_version": FORMAT_VERSION, "config": own.pop("settings")}
        return json.loads(json.dumps(head | own.pop("trained_on") | own))

    @classmethod
    def parse(cls, kind: type[S], text: str | bytes, path: Path) -> ModelCard[S]:
        """The card in a record's JSON. `kind` is the system's class of settings."""
        try:
            record = json.loads(text)
            version, system = record["format_version"], record["config"]["system"]
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} holds no run's record; choose another workdir.") from error
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade the package."
            )
        if system != kind.system:
            raise InputError(f"{path} belongs to {system}, not to {kind.system}.")

        def part(of: Any) -> dict[str, Any]:
            return {f.name: record[f.name] for f in dataclasses.fields(of) if f.name in record}

        try:
            described = from_config(Description, part(Description))
            return cls(from_config(kind, record["config"]), described, **part(cls))
        except KeyError as error:
            raise InputError(
                f"{path} has the setting {error}, which this release lacks. Upgrade the package."
            ) from error


@dataclass(frozen=True)
class Weights[S: SystemSettings]:
    """Parameters by stage, their card, and where they were read from."""

    params: dict[str, Params]
    card: ModelCard[S]
    source: str

    @property
    def record(self) -> dict[str, Any]:
        """A copy of the card, as `run.json` holds it."""
        return self.card.record()

    @cached_property
    def identity(self) -> dict[str, str]:
        """Attributes that tell a file's reader which model made it."""
        digest = hashlib.sha256()
        for _, array in sorted(flatten_dict(self.params).items()):
            digest.update(np.asarray(array).tobytes())
        return {
            "model": f"{self.card.settings.system} {self.card.settings.name}",
            "model_weights": Path(self.source).name,
            "model_checksum": digest.hexdigest()[:16],
        } | ({"model_unfinished": self.card.unfinished} if self.card.unfinished else {})

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        """The same parameters under changed settings, which must leave `model` alone."""
        settings = changed(self.card.settings, changes)
        require_same_model(self.card.settings, settings, self.source)
        return replace(self, card=replace(self.card, settings=settings))

    def export(self, path: str | Path) -> None:
        """Writes one NumPy archive. It names the training files, but not their folders."""
        record: dict[str, Any] = self.record | {"data": self.card.trained_on.file_names}
        config = record["config"]
        config["data"] |= {name: "" for name in config["data"] if name.endswith("path")}
        config["init_from"] = Path(config["init_from"]).name
        arrays: dict[str, Any] = flatten_dict(self.params, sep="/")
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays, record=json.dumps(record))


def load_weights[S: SystemSettings](kind: type[S], source: str | Path | None = None) -> Weights[S]:
    """The weights shipped with the system whose settings are `kind`, or a run's, or an export's.

    The arrays are read-only, so that a copy on a device stays true. An unfinished run warns.
    """
    if source is None or str(source) == SHIPPED:
        weights = _read_export(
            Path(str(resources.files(kind.system) / "weights.npz")), kind, SHIPPED
        )
    elif (path := local_path(source)).is_file():
        weights = _read_export(path, kind, str(path))
    else:
        weights = _read_run(path, kind)
    for array in jax.tree.leaves(weights.params):
        array.setflags(write=False)
    if weights.card.unfinished:
        logging.getLogger(__name__).warning("%s: %s", weights.source, weights.card.unfinished)
    return weights


def local_path(name: str | Path) -> Path:
    """Refuses an address such as gs://bucket/run, which `Path` would take for a folder "gs:"."""
    if scheme := re.match(r"([a-z][a-z0-9+]+):[/\\]", str(name)):
        raise InputError(
            f"{scheme[1]}:// addresses are not supported, only folders. Mount the bucket on every "
            "host (with gcsfuse, for Google Cloud Storage), and name a folder in it."
        )
    return Path(name)


def _read_run[S: SystemSettings](path: Path, kind: type[S]) -> Weights[S]:
    if not (path / RECORD).exists():
        raise InputError(f"{path} holds no trained run. Train there first, or name an export.")
    card, params = ModelCard.parse(kind, (path / RECORD).read_bytes(), path), {}
    for name, stage in vars(card.settings.train).items():
        if (best := read_best(path / name)) is not None:
            params[name] = best
        elif getattr(stage, "steps", 0) or name in card.parameters:
            raise InputError(f"{path} has no checkpoint of the {name} stage. Resume its training.")
    if not params:
        raise InputError(f"{path} has no checkpoint. Train there first.")
    return Weights(params, card, str(path))


def best_step(folder: Path) -> int | None:
    """The step of a stage's best weights, if it has any."""
    names = [path.name for path in (folder / "best").glob("*")]
    return max((int(name) for name in names if name.isdigit()), default=None)


def read_best(folder: Path) -> Params | None:
    """A stage's best weights as NumPy, whatever devices wrote them. Changes nothing on disk."""
    import orbax.checkpoint as ocp  # slow to import, and an export does not need it

    if (step := best_step(folder)) is None:
        return None
    checkpoint, reader = folder / "best" / str(step), ocp.PyTreeCheckpointHandler()
    try:
        verify(checkpoint)
        path = checkpoint.resolve() / "default"
        as_numpy = jax.tree.map(
            lambda _: ocp.RestoreArgs(restore_type=np.ndarray), reader.metadata(path).tree
        )
        return reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))
    except Exception as error:  # orbax raises a bare Exception, among others
        raise InputError(
            f"The checkpoint {checkpoint} is damaged. Copy it again if there is an original; "
            "otherwise train in another --workdir."
        ) from error


def seal(checkpoint: Path) -> None:
    """Records the checksums of a checkpoint's files. orbax would read most altered bytes."""
    with replacing(checkpoint / SEAL) as partial:
        files = (path for path in checkpoint.glob("*/**/*") if path.is_file())
        sums = {path.relative_to(checkpoint).as_posix(): _crc(path) for path in files}
        partial.write_text(json.dumps(sums))


def verify(checkpoint: Path) -> None:
    """Raises unless a checkpoint is as it was sealed. Those of format 1 have no seal."""
    if (checkpoint / SEAL).exists():
        for name, crc in json.loads((checkpoint / SEAL).read_bytes()).items():
            if _crc(checkpoint / name) != crc:
                raise ValueError(f"{name} is not as it was written")


def _crc(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _read_export[S: SystemSettings](path: Path, kind: type[S], source: str) -> Weights[S]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        text = str(arrays.pop("record"))
    except (ValueError, KeyError, TypeError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a whole file of exported weights. Make one with --mode=export."
        ) from error
    return Weights(unflatten_dict(arrays, sep="/"), ModelCard.parse(kind, text, path), source)


def require_same_model(stored: SystemSettings, wanted: SystemSettings, who: str) -> None:
    """Refuses settings whose `model` section differs from that of the weights `who`."""
    old, new = flattened(stored.model), flattened(wanted.model)
    found = [f"model.{n} is {old[n]!r} there and {new[n]!r} here" for n in old if old[n] != new[n]]
    if found:
        raise InputError(
            f"{who} has another architecture: {'; '.join(found)}. Use the same settings, or "
            "train afresh in another --workdir."
        )
