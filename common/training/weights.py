"""Trained weights with their description, from a run or from one exported file."""

import copy
import hashlib
import json
import logging
import zipfile
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from precip_common.errors import InputError
from precip_common.files import replacing

FORMAT_VERSION = 1
SHIPPED = "shipped"
RECORD = "run.json"
REACH = 4  # a model serves scales within this factor of those it was trained on


@dataclass(frozen=True)
class Weights:
    params: dict[str, Any]  # by stage
    record: dict[str, Any]  # what run.json holds
    source: str

    @property
    def config(self) -> dict[str, Any]:
        return self.record["config"]

    @property
    def constants(self) -> dict[str, Any]:
        """The normalisation that training measured."""
        return self.record["constants"]

    @cached_property
    def identity(self) -> dict[str, str]:
        """Attributes that tell a file's reader which model made it."""
        digest = hashlib.sha256()
        for _, array in sorted(flatten_dict(self.params).items()):
            digest.update(np.asarray(array).tobytes())
        return {
            "model": f"{self.config['system']} {self.config['name']}",
            "model_weights": Path(self.source).name,
            "model_checksum": digest.hexdigest()[:16],
        }

    @property
    def facts(self) -> dict[str, str]:
        """What a report says of these weights."""
        real = f"{len(self.record['data']['train'])} file(s) of real radar"
        return {
            "Weights": f"{self.source} ({self.identity['model_checksum']})",
            "Trained on": "synthetic storms" if self.record["synthetic"] else real,
        }

    def check_range(self, spacing: tuple[float, float], step: float | None) -> dict[str, str]:
        """Notes for the output where pixels (m) or the step (s) are outside the trained range."""
        given = [("pixel size", "pixel_size", "m", 1, metres) for metres in spacing]
        given += [("time step", "time_step", "min", 60, step)] if step else []
        notes = {}
        for name, key, unit, scale, value in given:
            low, high = self.record[key]
            text = (
                f"The {name} is {value / scale:.5g} {unit} and the model was trained on "
                f"{low / scale:.5g} to {high / scale:.5g} {unit}"
            )
            if not low / REACH * 0.99 <= value <= high * REACH * 1.01:
                raise InputError(
                    f"{text}: more than {REACH} times outside. Resample the input, or train on it."
                )
            if not low * 0.99 <= value <= high * 1.01:
                notes[key] = f"{text}."
        for note in notes.values():
            logging.getLogger(__name__).warning(note)
        return {"outside_training_range": " ".join(notes.values())} if notes else {}

    def export(self, path: str | Path) -> None:
        """Writes one NumPy archive. It names the training files, but not their folders."""
        record = copy.deepcopy(self.record)
        record["data"] = {
            split: [Path(file).name for file in files] for split, files in record["data"].items()
        }
        config = record["config"]
        config["data"] |= {name: "" for name in config["data"] if name.endswith("path")}
        config["init_from"] = Path(config["init_from"]).name
        arrays: dict[str, Any] = flatten_dict(self.params, sep="/")
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, **arrays, record=json.dumps(record))


def load_weights(system: str, source: str | Path | None = None) -> Weights:
    """The weights shipped in the package `system`, or those of a run's folder or an export."""
    if source is None or str(source) == SHIPPED:
        return _read_export(Path(str(resources.files(system) / "weights.npz")), system, SHIPPED)
    path = Path(source)
    if path.is_file():
        return _read_export(path, system, str(path))
    if not (path / RECORD).exists():
        raise InputError(f"{path} holds no trained run. Train there first, or name an export.")
    from precip_common.training.checkpoints import read_best  # orbax is slow to import

    record = read_record(path, system)
    params = {}
    for name, settings in record["config"]["train"].items():
        if (best := read_best(path / name)) is not None:
            params[name] = best
        elif isinstance(settings, dict) and (settings.get("steps") or name in record["parameters"]):
            raise InputError(f"{path} has no checkpoint of the {name} stage. Resume its training.")
    if not params:
        raise InputError(f"{path} has no checkpoint. Train there first.")
    return Weights(params, record, str(path))


def read_record(workdir: Path, system: str) -> dict[str, Any]:
    try:
        return _checked(json.loads((workdir / RECORD).read_bytes()), system, workdir)
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{workdir / RECORD} is not a run's record; choose another workdir."
        ) from error


def _read_export(path: Path, system: str, source: str) -> Weights:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        record = json.loads(str(arrays.pop("record")))
    except (ValueError, KeyError, TypeError, OSError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a whole file of exported weights. Make one with --mode=export."
        ) from error
    return Weights(unflatten_dict(arrays, sep="/"), _checked(record, system, path), source)


def _checked(record: dict[str, Any], system: str, path: Path) -> dict[str, Any]:
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {record['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade the package."
        )
    if record["config"]["system"] != system:
        raise InputError(f"{path} belongs to {record['config']['system']}, not to {system}.")
    return record


def differences(stored: dict[str, Any], wanted: dict[str, Any], prefix: str) -> list[str]:
    """The settings that both have and that differ, in words."""
    old, new = (flatten_dict(json.loads(json.dumps(side)), sep=".") for side in (stored, wanted))
    return [
        f"{prefix}.{name} is {old[name]!r} there and {value!r} here"
        for name, value in new.items()
        if name in old and old[name] != value
    ]
