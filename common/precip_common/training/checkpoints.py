"""A stage's orbax checkpoints: the whole latest state, and the best averaged weights."""

import dataclasses
import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from precip_common.errors import InputError, TrainingError
from precip_common.training.stage import Params
from precip_common.weights import SEAL, seal, verify


@dataclass(frozen=True)
class Progress:
    """How far a stage has come."""

    step: int = 0
    best: float = math.inf  # the lowest validation value so far
    stale: int = 0  # validations since then
    first: float | None = None  # the validation value of a warm start


class Checkpoints:
    """orbax writes beside its target and renames, so a kill in mid-save loses only that save."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # orbax needs absolute paths
        # The one before the latest stands in if that is damaged. After a kill between the two
        # saves, the newest best is ahead of both, so a third is kept.
        try:
            self.latest, self.best = self._manager("latest", keep=2), self._manager("best", keep=3)
        except (ValueError, KeyError, TypeError) as error:  # it reads each step's metadata
            raise self._damaged() from error

    def _manager(self, name: str, keep: int) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        return ocp.CheckpointManager(self.folder / name, options=options)

    def resume(self, abstract_state: Any) -> tuple[Any | None, Progress]:
        """The latest state, laid out as `abstract_state` says, or None for a new run."""
        saved = sorted(self.latest.all_steps(), reverse=True)
        whole = (self._restore(step, abstract_state) for step in saved)
        state, progress = next(filter(None, whole), (None, Progress()))
        if saved and state is None:
            raise self._damaged()
        if saved and progress.step != saved[0]:
            logging.getLogger(__name__).warning(
                "The checkpoint %s is damaged. Training resumes from step %d.",
                *(self.folder / "latest" / str(saved[0]), progress.step),
            )
        for manager in (self.latest, self.best):
            for ahead in [s for s in manager.all_steps() if state is None or s > progress.step]:
                manager.delete(ahead)
        return state, progress

    def _restore(self, step: int, abstract_state: Any) -> tuple[Any, Progress] | None:
        wanted = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract_state), progress=ocp.args.JsonRestore()
        )
        try:
            verify(self.folder / "latest" / str(step))
        except OSError, ValueError:
            return None
        try:
            restored = self.latest.restore(step, args=wanted)
            return restored["state"], Progress(**restored["progress"])
        except Exception as error:  # orbax raises a bare Exception, among others
            if not (self.folder / "latest" / str(step) / SEAL).exists():
                return None
            raise InputError(
                f"The checkpoint of step {step} in {self.folder} is whole, but does not fit these "
                f"settings or devices: {str(error).splitlines()[0]} Resume with the settings in "
                "run.json, or choose a new --workdir."
            ) from error

    def _damaged(self) -> InputError:
        return InputError(
            f"The checkpoints in {self.folder} are damaged. Copy them again if there is an "
            "original; otherwise train in another --workdir."
        )

    def save(self, state: Any, progress: Progress, best: Params | None) -> None:
        """Writes `state`, and `best` if the weights have improved."""
        latest = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        try:
            if best is not None:
                self._save(self.best, progress.step, ocp.args.PyTreeSave(best))
            self._save(self.latest, progress.step, latest)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise TrainingError(
                f"Could not save step {progress.step} in {self.folder}: {error}. Earlier "
                "checkpoints are intact; free some disk space and run the same command again."
            ) from error

    def _save(self, manager: ocp.CheckpointManager, step: int, content: Any) -> None:
        manager.save(step, args=content, force=True)
        if jax.process_index() == 0:
            seal(Path(manager.directory, str(step)))
