"""Trained weights with their model card, from a run or from one exported file."""

import dataclasses
import hashlib
import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Generic, Self

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from precip_common.backend import Params
from precip_common.errors import InputError
from precip_common.fields.description import Description
from precip_common.files import replacing
from precip_common.settings import S, SystemSettings, changed, from_config

FORMAT_VERSION = 1
SHIPPED = "shipped"
RECORD = "run.json"


@dataclass
class ModelCard(Generic[S]):
    """All that is known of some weights. `run.json` and an export store it as a flat record."""

    settings: S
    trained_on: Description = field(default_factory=Description)
    constants: dict[str, Any] = field(default_factory=dict)  # the normalisation, as measured
    parameters: dict[str, int] = field(default_factory=dict)  # how many each stage keeps
    stages: dict[str, dict[str, float]] = field(default_factory=dict)  # how each stage went
    devices: int = 1

    def record(self) -> dict[str, Any]:
        """The card in JSON's types."""
        own = asdict(self)
        head = {"format_version": FORMAT_VERSION, "config": own.pop("settings")}
        return json.loads(json.dumps(head | own.pop("trained_on") | own))

    @classmethod
    def parse(cls, kind: type[S], text: str | bytes, path: Path) -> "ModelCard[S]":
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

        described = from_config(Description, part(Description))
        return cls(from_config(kind, record["config"]), described, **part(cls))


@dataclass(frozen=True)
class Weights(Generic[S]):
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
        }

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


def load_weights(kind: type[S], source: str | Path | None = None) -> Weights[S]:
    """The weights shipped with the system whose settings are `kind`, or a run's, or an export's."""
    if source is None or str(source) == SHIPPED:
        return _read_export(Path(str(resources.files(kind.system) / "weights.npz")), kind, SHIPPED)
    path = Path(source)
    if path.is_file():
        return _read_export(path, kind, str(path))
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


def read_best(folder: Path) -> Params | None:
    """A stage's best weights as NumPy, whatever devices wrote them. Changes nothing on disk."""
    import orbax.checkpoint as ocp  # slow to import, and an export does not need it

    steps = [path for path in (folder / "best").glob("*") if path.name.isdigit()]
    if not steps:
        return None
    path = max(steps, key=lambda path: int(path.name)).resolve() / "default"
    reader = ocp.PyTreeCheckpointHandler()
    as_numpy = jax.tree.map(
        lambda _: ocp.RestoreArgs(restore_type=np.ndarray), reader.metadata(path).tree
    )
    return reader.restore(path, args=ocp.args.PyTreeRestore(restore_args=as_numpy))


def _read_export(path: Path, kind: type[S], source: str) -> Weights[S]:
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
    old, new = (flatten_dict(asdict(side.model), sep=".") for side in (stored, wanted))
    found = [f"model.{n} is {old[n]!r} there and {new[n]!r} here" for n in old if old[n] != new[n]]
    if found:
        raise InputError(
            f"{who} has another architecture: {'; '.join(found)}. Use the same settings, or "
            "train afresh in another --workdir."
        )
