"""A workdir: its record, and its stages in order."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict
from jax.experimental import multihost_utils

from precip_common.errors import InputError
from precip_common.fields.description import Description, span
from precip_common.files import replacing
from precip_common.settings import READING, RECORD, SystemSettings, changed, flattened
from precip_common.training import devices, digests, loop, memory
from precip_common.training.stage import Params, Stage
from precip_common.training.step import Steps
from precip_common.weights import (
    ModelCard,
    Weights,
    best_step,
    load_weights,
    local_path,
    read_best,
    require_same_model,
)

log = logging.getLogger(__name__)


class Run:
    """Trains in `workdir`, or resumes what is there. Several hosts must share that folder.

    Its record says what was trained: on resuming, a changed setting enters it with the first step
    that uses it, and `card.changes` keeps the value before.
    """

    def __init__(self, workdir: str | Path, settings: SystemSettings) -> None:
        self.workdir, self.settings, self.mesh = local_path(workdir), settings, devices.make_mesh()
        if self.workdir.is_file():
            raise InputError(
                f"{workdir} is a file. To train on from an export, give it as --config.init_from."
            )
        devices.require_shared(self.workdir)
        self.start = _starting_weights(settings)
        self.card = ModelCard(settings, devices=self.mesh.size)
        self.card.constants = dict(self.start.card.constants) if self.start else {}
        self._recorded: dict[str, Any] = {}  # for each changed setting that no step has used yet
        self._digests: digests.Digests = {}
        self._data: Description | None = None
        if (record := self.workdir / RECORD).exists():
            stored = ModelCard.parse(type(settings), record.read_bytes(), self.workdir)
            if any(path.name.isdigit() for path in self.workdir.glob("*/latest/*")):
                self._resume(stored)

    def _resume(self, stored: ModelCard[Any]) -> None:
        require_same_model(stored.settings, self.settings, f"The run in {self.workdir}")
        old, new = flattened(stored.settings), flattened(self.settings)
        if Path(old["init_from"]).name != Path(new["init_from"]).name:
            raise InputError(
                f"The run in {self.workdir} began with init_from={old['init_from']!r}, not "
                f"{new['init_from']!r}. Resume it with that, or choose a new --workdir."
            )
        self.card, self._digests = stored, digests.stored(self.workdir)
        self._recorded = {
            name: value
            for name, value in old.items()
            if value != new[name] and self._shaped_the_weights(name)
        }

    def _shaped_the_weights(self, setting: str) -> bool:
        section, *rest = setting.split(".")
        if section == "train" and f"train.{rest[0]}.steps" in flattened(self.settings):
            return rest[0] in self.card.stages
        return section in ("seed", "data", "train") and not setting.endswith("path")

    def describe(self, data: Description) -> None:
        """Records the training data. A run keeps to its files, their content and their reading."""
        fresh = (
            f"Choose a new --workdir; --config.init_from={self.workdir} starts it from these "
            "weights."
        )
        if self.card.trained_on.file_names not in ({}, data.file_names):
            raise InputError(
                f"The run in {self.workdir} was trained on other files or another split (see its "
                f"{RECORD}). {fresh}"
            )
        companions = [x for name, x in vars(self.settings.data).items() if name.endswith("_path")]
        files = [*data.data.get("train", ()), *data.data.get("validation", ()), *companions]
        now = digests.measure(filter(None, files), self._digests)
        reread = [f"data.{name}" for name in READING if f"data.{name}" in self._recorded]
        if found := reread + digests.altered(self._digests, now):
            more = f" and {len(found) - 1} more" * (len(found) > 1)
            raise InputError(
                f"The data has changed since the run in {self.workdir} was trained on it: "
                f"{found[0]}{more}. {fresh}"
            )
        self.card.trained_on, self._data, self._digests = data, data, now

    @property
    def content(self) -> list[str]:
        """The checksums of the described files, for the key of a cache that is made from them."""
        return sorted(entry["sha256"] for entry in self._digests.values())

    def constant(self, name: str, compute: Callable[[], Any]) -> Any:
        """A normalisation (anything JSON holds), measured once and kept with the weights."""
        if name not in self.card.constants:
            self.card.constants[name] = compute()
        return self.card.constants[name]

    def check_memory(self, later: Callable[[], Stage]) -> None:
        """Refuses now a `later` stage that will not fit. Its data needs only the right shapes."""
        if limit := memory.device_limit():
            self._require_fit(Steps(later(), self.mesh, self.settings.seed), limit)

    def fit(self, stage: Stage, warm_start: Params | None = None) -> Params:
        """Trains a stage, or what is left of it, and returns its best averaged weights.

        It starts from `warm_start`, else from `init_from`'s stage of that name, else afresh.
        """
        name, begun = stage.name, self.card.stages
        if name in list(begun)[:-1]:
            if stage.settings.steps > begun[name]["steps"]:
                raise InputError(
                    f"Later stages in {self.workdir} build on its {name} stage of "
                    f"{begun[name]['steps']} steps. To train that further, choose a new --workdir "
                    f"and --config.init_from={self.workdir}."
                )
            return self._best(name)
        if warm_start is None and self.start:
            warm_start = self.start.params.get(name)
        steps = Steps(stage, self.mesh, self.settings.seed)
        kept = flatten_dict(stage.keep(steps.param_shapes))
        if stage.settings.steps < 1 and kept.keys() - flatten_dict(warm_start or {}).keys():
            raise InputError(
                f"train.{name}.steps must be at least 1 unless init_from has all of that stage."
            )
        if limit := memory.device_limit():
            self._require_fit(steps, limit)
        self.card.parameters[name] = sum(array.size for array in kept.values())
        spent = begun.get(name, {}).get("seconds", 0.0)

        def record(summary: loop.Summary) -> None:
            self._use_changes(name, summary["step"])
            seconds = spent + summary.get("seconds", 0.0)
            self._note(name, summary | {"steps": stage.settings.steps, "seconds": seconds})

        summary = loop.fit(steps, self.workdir / name, warm_start, record)
        if "seconds" in summary:
            record(summary)
        else:  # nothing was left to do, perhaps because the stage is now shorter
            if summary["step"] >= stage.settings.steps:
                summary["steps"] = self._recorded[f"train.{name}.steps"] = summary["step"]
            self._note(name, summary)
        return self._best(name)

    def conclude(self) -> None:
        """Says what fine-tuning gained, and warns of changed settings that no step used."""
        for name, outcome in self.card.fine_tuning.items():
            (print if self.card.stages[name]["best_step"] else log.warning)(outcome)
        new = flattened(self.settings)
        if unused := [name for name, old in self._recorded.items() if old != new[name]]:
            log.warning(
                "No training was left to use the changed %s. To train with that, choose a new "
                "--workdir.",
                ", ".join(unused),
            )

    def _require_fit(self, steps: Steps, limit: float) -> None:
        done = self.card.stages.get(steps.stage.name, {}).get("step", 0)
        if done < steps.stage.settings.steps:
            memory.require_fit(steps, limit)

    def _best(self, name: str) -> Params:
        if (params := read_best(self.workdir / name)) is None:
            raise InputError(
                f"{self.workdir / name / 'best'} has lost its checkpoint. Copy it again if there "
                "is an original; otherwise train in another --workdir."
            )
        return params

    def _use_changes(self, name: str, step: int) -> None:
        """Stage `name` goes on from `step` under the new settings. Earlier stages keep theirs."""
        earlier = tuple(f"train.{other}." for other in self.card.stages if other != name)
        if was := {key: x for key, x in self._recorded.items() if not key.startswith(earlier)}:
            self.card.changes.append({"stage": name, "step": step, "was": was})
            self._recorded = {key: x for key, x in self._recorded.items() if key not in was}
        self.card.devices = self.mesh.size

    def _note(self, name: str, summary: loop.Summary) -> None:
        card, best = self.card, {"best_step": best_step(self.workdir / name) or 0}
        card.stages[name] = card.stages.get(name, {}) | summary | best
        new = flattened(self.settings)
        kept = {key: old for key, old in self._recorded.items() if new.get(key, old) != old}
        self._recorded = kept
        card.settings = changed(self.settings, kept) if kept else self.settings
        if self._data and self.start and not self.settings.init_stages:
            card.trained_on = replace(self._data, **self._scales(self.start, self._data))
        if jax.process_index() == 0:
            for file, content in ((digests.FILE, self._digests), (RECORD, card.record())):
                with replacing(self.workdir / file) as partial:
                    partial.write_text(json.dumps(content, indent=1) + "\n")
        multihost_utils.sync_global_devices("record")

    def _scales(self, start: Weights[Any], data: Description) -> dict[str, Any]:
        """Fine-tuned weights have seen both ranges, unless they are still the old weights."""
        learned = any(stage.get("best_step", 1) for stage in self.card.stages.values())
        return {
            name: span(getattr(start.card.trained_on, name) + getattr(data, name) * learned)
            for name in ("pixel_size", "time_step")
        }


def _starting_weights(settings: SystemSettings) -> Weights[Any] | None:
    """Those of `init_from`, with only the `init_stages` if any are named."""
    if not settings.init_from:
        if settings.init_stages:
            raise InputError("init_stages needs init_from, the run to take them from.")
        return None
    start = load_weights(type(settings), settings.init_from)
    if not settings.init_stages:
        require_same_model(start.card.settings, settings, f"init_from ({start.source})")
        return start
    if absent := [name for name in settings.init_stages if name not in start.params]:
        raise InputError(f"{start.source} has no stage {absent[0]!r}, only {[*start.params]}.")
    return replace(start, params={name: start.params[name] for name in settings.init_stages})
