"""A workdir: its record, and its stages in order."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from precip_common.errors import InputError
from precip_common.files import replacing
from precip_common.training import loop
from precip_common.training.checkpoints import read_best
from precip_common.training.devices import make_mesh
from precip_common.training.stage import Params, Stage
from precip_common.training.step import Steps
from precip_common.training.weights import (
    FORMAT_VERSION,
    RECORD,
    differences,
    load_weights,
    read_record,
)


class Run:
    """Trains in `workdir`, or resumes what is there. Several hosts must share that folder."""

    def __init__(self, workdir: str | Path, settings: Any) -> None:
        self.workdir, self.seed, self.mesh = Path(workdir), settings.seed, make_mesh()
        if self.workdir.is_file():
            raise InputError(
                f"{workdir} is a file. To train on from an export, give it as --config.init_from."
            )
        config = dataclasses.asdict(settings)
        self.start = None
        if settings.init_from:
            self.start = load_weights(settings.system, settings.init_from)
            _require_same_model(self.start.config, config, f"init_from ({self.start.source})")
        self.record: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "constants": dict(self.start.constants) if self.start else {},
            "parameters": {},
            "stages": {},
        }
        if (self.workdir / RECORD).exists():
            stored = read_record(self.workdir, settings.system)
            if any(path.name.isdigit() for path in self.workdir.glob("*/latest/*")):
                _require_same_model(stored["config"], config, f"The run in {workdir}")
                self.record = stored
        self.record |= {"config": config, "devices": self.mesh.size}

    def describe(self, description: dict[str, Any]) -> None:
        """Records the training data: see `Archive.description`. A run keeps to its data."""
        if "data" in self.record and _names(self.record["data"]) != _names(description["data"]):
            raise InputError(
                f"The run in {self.workdir} was trained on other files or another split (see its "
                f"{RECORD}). Choose a new --workdir; --config.init_from={self.workdir} starts it "
                "from these weights."
            )
        self.record |= description
        if self.start:  # fine-tuned weights have seen both ranges
            for key in ("pixel_size", "time_step"):
                both = [*self.record[key], *self.start.record[key]]
                self.record[key] = [min(both), max(both)]

    def constant(self, name: str, compute: Callable[[], Any]) -> Any:
        """A normalisation (anything JSON holds), measured once and kept with the weights."""
        if name not in self.record["constants"]:
            self.record["constants"][name] = compute()
        return self.record["constants"][name]

    def fit(self, stage: Stage, warm_start: Params | None = None) -> Params:
        """Trains a stage, or what is left of it, and returns its best averaged weights.

        It starts from `warm_start`, else from `init_from`'s stage of that name, else afresh.
        """
        name, begun, folder = stage.name, self.record["stages"], self.workdir / stage.name
        if name in list(begun)[:-1]:
            if stage.settings.steps != begun[name]["steps"]:
                raise InputError(
                    f"Later stages in {self.workdir} build on its {name} stage of "
                    f"{begun[name]['steps']} steps. To train that further, choose a new --workdir "
                    f"and --config.init_from={self.workdir}."
                )
            return read_best(folder)
        if warm_start is None and self.start:
            warm_start = self.start.params.get(name)
        if stage.settings.steps < 1 and warm_start is None:
            raise InputError(
                f"train.{name}.steps must be at least 1 unless init_from has that stage."
            )
        steps = Steps(stage, self.mesh, self.seed)
        kept = jax.tree.leaves(stage.keep(steps.param_shapes))
        self.record["parameters"][name] = sum(array.size for array in kept)
        begun[name] = begun.get(name, {}) | {"steps": stage.settings.steps}
        self._save()
        begun[name] |= loop.fit(steps, folder, warm_start)
        self._save()
        return read_best(folder)

    def _save(self) -> None:
        if jax.process_index() == 0:
            with replacing(self.workdir / RECORD) as partial:
                partial.write_text(json.dumps(self.record, indent=1) + "\n")
        multihost_utils.sync_global_devices("record")


def _names(data: dict[str, list[str]]) -> dict[str, list[str]]:
    return {split: sorted(Path(file).name for file in files) for split, files in data.items()}


def _require_same_model(stored: dict[str, Any], wanted: dict[str, Any], who: str) -> None:
    if found := differences(stored["model"], wanted["model"], "model"):
        raise InputError(
            f"{who} has another architecture: {'; '.join(found)}. Use the same settings, or "
            "start afresh in another --workdir."
        )
