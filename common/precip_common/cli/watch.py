"""`precip watch`: one process that forecasts as radar files arrive."""

import contextlib
import gc
import logging
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from precip_common.cli import outputs
from precip_common.cli.arguments import Request
from precip_common.cli.feed import Feed, Folder, Frame
from precip_common.cli.hindsight import Hindsight
from precip_common.cli.loading import load_model, reading
from precip_common.cli.publishing import ENDINGS, Publisher
from precip_common.errors import InputError
from precip_common.fields.times import SLACK, iso
from precip_common.settings import require_count

POLL = 0.5  # seconds between looks at the folder
KEEP = 24  # cycles, unless --keep says otherwise
_DATED = re.compile(r"nowcast-\d{8}T\d{4}Z")
_ATTEMPTS = 4  # of the newest frames: the latest may be blank, misdated or on another grid
log = logging.getLogger(__name__)


class Stopped(BaseException):
    """A signal asked for the end. It is raised only where no file is half replaced."""


def watch(request: Request) -> None:
    """Runs until SIGTERM or Ctrl-C. Only what is wrong at the start is an error."""
    with _stopping() as signals, contextlib.suppress(Stopped), _logging_to_stdout():
        watcher = Watcher(request, signals)
        gc.freeze()  # the imports' objects, which each collection would search again
        log.info("Watching %s; forecasts go to %s.", watcher.folder.root, watcher.output)
        while not signals:
            if watcher.poll():
                gc.collect()  # so that no cycle's arrays wait for the next
            else:
                time.sleep(POLL)
    with contextlib.suppress(OSError):
        print("Stopped.", flush=True)


class Watcher:
    """Each `poll` takes what has arrived, and makes at most one forecast: the latest."""

    def __init__(self, request: Request, signals: list[int] | None = None) -> None:
        assert request.input and request.output
        source, self.output = Path(request.input[0]).expanduser(), request.output
        if not source.is_dir():
            raise InputError(f"{source} is not a folder. Name the one that radar files arrive in.")
        if self.output.resolve() == source.resolve() or self.output.is_file():
            raise InputError(f"--output={self.output} must be a folder of its own.")
        self.keep = KEEP if request.keep is None else request.keep
        require_count("keep", self.keep)
        for name, value in request.options.items():
            require_count(name, value, least=name != "seed")
        self.model, self.signals = load_model(request), [] if signals is None else signals
        self.publisher = Publisher(request, self.model, outputs.Guard(request, None))
        self.publisher.guard.check(*(self.output / f"latest{end}" for end in (".nc", *ENDINGS)))
        self.output.mkdir(parents=True, exist_ok=True)
        self.folder, self.hindsight = Folder(source, self.output), Hindsight()
        self.feed = Feed(self.model.settings.history, reading(request, self.model), source)
        self.last: Frame | None = None  # the start of the latest forecast
        self._since: np.datetime64 | None = None  # and the time of its first frame

    def poll(self) -> bool:
        """Whether any file had arrived."""
        began = time.monotonic()
        if not (files := self.folder.changes()):
            return False
        if self.last and self.last.time > np.datetime64("now") + np.timedelta64(1, "h"):
            self.last = self._since = None  # misdated frames must not hold up the true ones
        new: list[Frame] = []
        with _surviving("Reading"):
            new = self.feed.take(files, self._since)
        starts = [frame for frame in new if self._is_due(frame)]
        for frame in starts[::-1][:_ATTEMPTS]:
            with _surviving(f"The forecast from {iso(frame.time)}"):
                skipped = starts.index(frame) if self.last else 0
                self._cycle(frame, began, skipped)
                break
        return True

    def _is_due(self, frame: Frame) -> bool:
        last = self.last
        return not last or bool(frame.time > last.time + SLACK) or frame.replaces(last)

    def _cycle(self, frame: Frame, began: float, skipped: int) -> None:
        publisher, model = self.publisher, self.model
        given = model.read(publisher.near_region(self.feed.up_to(frame)))
        forecast = publisher.forecast(given)
        self.hindsight.observe(forecast.given)
        name = f"nowcast-{pd.Timestamp(forecast.reference_time):%Y%m%dT%H%M}Z"
        output, skill = self.output / f"{name}.nc", self.hindsight.table()
        sample = self.hindsight.sample(forecast)
        published = publisher.publish(forecast, output, sample, skill=skill, go_on=self._go_on)
        self.last = frame
        self._since = given.times[-1] - np.timedelta64(
            int(self.feed.history * (given.step or 0)), "s"
        )
        self.hindsight.expect(forecast, sample)
        self._prune(name)
        self._link_latest(published.files, name)
        notes = [f"{skipped} skipped"] * bool(skipped) + published.notes
        took = f"{time.monotonic() - began:.1f} s"
        log.info("%sZ: %s in %s", iso(forecast.reference_time), output, "; ".join([took, *notes]))

    def _go_on(self) -> None:
        if self.signals:
            raise Stopped

    def _link_latest(self, files: list[Path], name: str) -> None:
        latest = [path.with_name(path.name.replace(name, "latest")) for path in files]
        with outputs.together(latest) as partials:
            for path, partial in zip(files, partials, strict=True):
                try:
                    os.link(path, partial)
                except OSError:  # the disk has no hard links
                    shutil.copyfile(path, partial)
        for path in {self.output / f"latest{ending}" for ending in ENDINGS} - {*latest}:
            path.unlink(missing_ok=True)

    def _prune(self, current: str) -> None:
        """Deletes the oldest sets, and no file that has another name than ours."""
        stems = {name.partition(".")[0] for name in os.listdir(self.output)}  # noqa: PTH208
        older = sorted(filter(_DATED.fullmatch, stems - {current}), reverse=True)
        for stem in older[self.keep - 1 :]:
            for ending in (".nc", *ENDINGS):
                (self.output / f"{stem}{ending}").unlink(missing_ok=True)


@contextlib.contextmanager
def _surviving(what: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        log.warning("%s failed: %s", what, error)
    except Exception:
        log.exception("%s failed unexpectedly.", what)


@contextlib.contextmanager
def _stopping() -> Iterator[list[int]]:
    """The signals that have come."""
    signals: list[int] = []
    kinds = signal.SIGTERM, signal.SIGINT
    before = [signal.signal(kind, lambda number, _: signals.append(number)) for kind in kinds]
    try:
        yield signals
    finally:
        for kind, handler in zip(kinds, before, strict=True):
            signal.signal(kind, handler)


@contextlib.contextmanager
def _logging_to_stdout() -> Iterator[None]:
    """Each cycle's line. Unlike `print`, a logger outlives a full disk under its file."""
    ours, handler = logging.getLogger(__package__), logging.StreamHandler(sys.stdout)
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    ours.propagate = False
    try:
        yield
    finally:
        ours.removeHandler(handler)
        ours.setLevel(logging.NOTSET)
        ours.propagate = True
