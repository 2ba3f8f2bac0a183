"""A stage's orbax checkpoints: the whole latest state, and the best averaged weights."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from precip_common.errors import TrainingError
from precip_common.training.stage import Params


@dataclass(frozen=True)
class Progress:
    """How far a stage has come."""

    step: int = 0
    best: float = math.inf  # the lowest validation value so far
    stale: int = 0  # validations since then


class Checkpoints:
    """orbax writes beside its target and renames, so a kill in mid-save loses only that save."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()  # orbax needs absolute paths
        # Two bests: after a kill between the two saves, the newer is ahead of `latest` and goes.
        self.latest, self.best = self._manager("latest", keep=1), self._manager("best", keep=2)

    def _manager(self, name: str, keep: int) -> ocp.CheckpointManager:
        options = ocp.CheckpointManagerOptions(
            max_to_keep=keep, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        return ocp.CheckpointManager(self.folder / name, options=options)

    def resume(self, abstract_state: Any) -> tuple[Any | None, Progress]:
        """The latest state, laid out as `abstract_state` says, or None for a new run."""
        step = self.latest.latest_step()
        for ahead in [s for s in self.best.all_steps() if step is None or s > step]:
            self.best.delete(ahead)
        if step is None:
            return None, Progress()
        wanted = ocp.args.Composite(
            state=ocp.args.StandardRestore(abstract_state), progress=ocp.args.JsonRestore()
        )
        restored = self.latest.restore(step, args=wanted)
        return restored["state"], Progress(**restored["progress"])

    def save(self, state: Any, progress: Progress, best: Params | None) -> None:
        """Writes `state`, and `best` if the weights have improved."""
        latest = ocp.args.Composite(
            state=ocp.args.StandardSave(state),
            progress=ocp.args.JsonSave(dataclasses.asdict(progress)),
        )
        try:
            if best is not None:
                self.best.save(progress.step, args=ocp.args.PyTreeSave(best), force=True)
            self.latest.save(progress.step, args=latest, force=True)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            raise TrainingError(
                f"Could not save step {progress.step} in {self.folder}: {error}. Earlier "
                "checkpoints are intact; free some disk space and run the same command again."
            ) from error
