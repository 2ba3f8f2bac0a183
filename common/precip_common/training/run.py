"""A workdir: its record, and its stages in order."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from precip_common.errors import InputError
from precip_common.fields.description import Description, span
from precip_common.files import replacing
from precip_common.settings import SystemSettings
from precip_common.training import loop
from precip_common.training.devices import make_mesh
from precip_common.training.stage import Params, Stage
from precip_common.training.step import Steps
from precip_common.weights import RECORD, ModelCard, load_weights, read_best, require_same_model


class Run:
    """Trains in `workdir`, or resumes what is there. Several hosts must share that folder."""

    def __init__(self, workdir: str | Path, settings: SystemSettings) -> None:
        self.workdir, self.mesh, kind = Path(workdir), make_mesh(), type(settings)
        if self.workdir.is_file():
            raise InputError(
                f"{workdir} is a file. To train on from an export, give it as --config.init_from."
            )
        self.start = load_weights(kind, settings.init_from) if settings.init_from else None
        card = ModelCard(settings)
        if self.start:
            who = f"init_from ({self.start.source})"
            require_same_model(self.start.card.settings, settings, who)
            card.constants = dict(self.start.card.constants)
        if (record := self.workdir / RECORD).exists():
            stored = ModelCard.parse(kind, record.read_bytes(), self.workdir)
            if any(path.name.isdigit() for path in self.workdir.glob("*/latest/*")):
                require_same_model(stored.settings, settings, f"The run in {workdir}")
                card = stored
        self.card = replace(card, settings=settings, devices=self.mesh.size)

    def describe(self, data: Description) -> None:
        """Records the training data. A run keeps to its data."""
        if self.card.trained_on.file_names not in ({}, data.file_names):
            raise InputError(
                f"The run in {self.workdir} was trained on other files or another split (see its "
                f"{RECORD}). Choose a new --workdir; --config.init_from={self.workdir} starts it "
                "from these weights."
            )
        if self.start:  # fine-tuned weights have seen both ranges
            old = self.start.card.trained_on
            sizes, steps = data.pixel_size + old.pixel_size, data.time_step + old.time_step
            data = replace(data, pixel_size=span(sizes), time_step=span(steps))
        self.card.trained_on = data

    def constant(self, name: str, compute: Callable[[], Any]) -> Any:
        """A normalisation (anything JSON holds), measured once and kept with the weights."""
        if name not in self.card.constants:
            self.card.constants[name] = compute()
        return self.card.constants[name]

    def fit(self, stage: Stage, warm_start: Params | None = None) -> Params:
        """Trains a stage, or what is left of it, and returns its best averaged weights.

        It starts from `warm_start`, else from `init_from`'s stage of that name, else afresh.
        """
        name, begun, folder = stage.name, self.card.stages, self.workdir / stage.name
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
        steps = Steps(stage, self.mesh, self.card.settings.seed)
        kept = jax.tree.leaves(stage.keep(steps.param_shapes))
        self.card.parameters[name] = sum(array.size for array in kept)
        begun[name] = begun.get(name, {}) | {"steps": stage.settings.steps}
        self._save()
        begun[name] |= loop.fit(steps, folder, warm_start)
        self._save()
        return read_best(folder)

    def _save(self) -> None:
        if jax.process_index() == 0:
            with replacing(self.workdir / RECORD) as partial:
                partial.write_text(json.dumps(self.card.record(), indent=1) + "\n")
        multihost_utils.sync_global_devices("record")
