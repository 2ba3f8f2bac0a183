"""A stage's progress bar and TensorBoard file, on the first host, and its check for NaN, on all."""

import math
import time
from pathlib import Path
from typing import Any

import jax
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar
from tqdm.auto import tqdm

from precip_common.errors import TrainingError
from precip_common.training.stage import Stage, Terms

LOG_EVERY = 10


class Log:
    """The record of one stage, from `step` on."""

    def __init__(self, stage: Stage, folder: Path, step: int) -> None:
        self.stage, self.writer = stage, None
        self.shown: dict[str, float] = {}
        if jax.process_index() == 0:
            folder.mkdir(parents=True, exist_ok=True)
            # `SummaryWriter` writes from a thread, and waits for ever if a full disk ends that.
            self.writer = EventsWriter(str(folder / "events"))
        # TensorBoard then drops what a killed run logged after its last checkpoint.
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))
        self.bar = tqdm(
            desc=stage.name,
            total=stage.settings.steps,
            initial=step,
            mininterval=1,
            disable=not self.writer,
        )

    def train(self, step: int, terms: Terms) -> None:
        """Notes one update's terms."""
        values = jax.tree.map(float, terms)
        self._require_finite(step, values)
        if step % LOG_EVERY == 0:
            self._write("train", step, values)
        self.shown["loss"] = values["loss"]
        self.bar.set_postfix(self.shown, refresh=False)
        self.bar.update()

    def validation(self, step: int, values: dict[str, float]) -> None:
        """Notes one validation's means."""
        self._require_finite(step, values)
        self._write("validation", step, values)
        self.shown["validation"] = values[self.stage.monitor]
        self.bar.set_postfix(self.shown)

    def close(self) -> None:
        """Ends the bar and the file."""
        self.bar.close()
        if self.writer:
            self.writer.close()

    def _write(self, split: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._event(step, summary=scalar(f"{split}/{name}", value))

    def _event(self, step: int, **content: Any) -> None:
        if self.writer:
            self.writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self.writer.flush()

    def _require_finite(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            if not math.isfinite(value):
                raise TrainingError(
                    f"The {self.stage.name} stage's {name} is {value} at step {step}. The last "
                    f"good checkpoint is kept; lower train.{self.stage.name}.learning_rate and "
                    "run again to resume from it."
                )
