"""Edits to a config file, as changes to the settings that trained weights carry."""

import contextlib
import json
import logging
import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from precip_common.files import replacing
from precip_common.settings import SystemSettings, flattened

RECORD = "recipe.json"  # in a run's folder: what its config file said, before any flag
_OF_TRAINING: tuple[str, ...] = ("system", "name", "seed", "init_from", "init_stages", "train")


def flat(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by names such as "sampler.calls", with JSON's lists as tuples."""
    found: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            found |= flat(value, f"{prefix}{name}.")
        else:
            found[prefix + name] = tuple(value) if isinstance(value, list) else value
    return found


@dataclass(frozen=True)
class Recipe:
    """A config file, and its variant."""

    path: Path
    variant: str = ""

    @property
    def name(self) -> str:
        """Such as "nowcast-tiny"."""
        return self.path.stem + (f"-{self.variant}" if self.variant else "")

    @property
    def packaged(self) -> Recipe:
        """Ours of the same name, which may not exist."""
        return Recipe(
            Path(str(resources.files("precip_common.configs")), self.path.name), self.variant
        )

    def values(self) -> dict[str, Any]:
        """What the file says."""
        get_config = runpy.run_path(str(self.path))["get_config"]
        return flat((get_config(self.variant) if self.variant else get_config()).to_dict())

    def record(self, workdir: Path) -> None:
        """Lets later commands tell an edit from a flag that training was given."""
        with replacing(workdir / RECORD) as partial:
            partial.write_text(json.dumps({"name": self.name, "values": self.values()}, indent=1))

    def edits(self, weights: Path | None, stored: SystemSettings) -> dict[str, Any]:
        """How the file differs from what it said when the weights were trained.

        `weights` is a run or an export, or None for the shipped ones. Changes to `model` are among
        the result, for the weights to refuse.
        """
        now, sections = self.values(), _OF_TRAINING
        if (before := self._recorded(weights)) is None:
            ours = self.packaged.path.is_file()
            if ours and not self.path.samefile(self.packaged.path):
                before = self.packaged.values()
            elif ours and (weights or self.variant):
                return {}  # our own recipe, which says nothing about these weights
            else:  # flags may have shaped these weights, so only their use is the file's to set
                before, sections = flattened(stored), (*sections, "data", "model")
                if not self._fits(now, before) and ours:
                    return {}
                if now["data.path"] and not before["data.path"]:  # an export names no folder
                    sections = (*_OF_TRAINING, "model")
        return {
            name: value
            for name, value in now.items()
            if name.partition(".")[0] not in sections and before.get(name, value) != value
        }

    def _recorded(self, weights: Path | None) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError, KeyError):
            if (
                weights
                and (found := json.loads((weights / RECORD).read_text()))["name"] == self.name
            ):
                return flat(found["values"])
        return None

    def _fits(self, now: dict[str, Any], stored: dict[str, Any]) -> bool:
        other = [n for n in now if n.startswith("model.") and stored.get(n, now[n]) != now[n]]
        if other:
            logging.getLogger(__name__).warning(
                "%s sets %s to %r, but the weights have %r, and keep it. Train to change it.",
                *(self.path, other[0], now[other[0]], stored[other[0]]),
            )
        return not other
