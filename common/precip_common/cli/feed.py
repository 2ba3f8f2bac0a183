"""A folder that radar files arrive in, as the latest frames. No file's fault stops it."""

import collections
import contextlib
import itertools
import logging
import os
import time
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from precip_common.fields import Grid
from precip_common.fields.axes import REFERENCE_TIME
from precip_common.fields.header import Header
from precip_common.fields.times import SLACK, iso
from precip_common.io.listing import is_companion
from precip_common.io.pieces import list_pieces, noting

BURST = 256  # files that are opened at once: a cycle of polar sweeps may have this many
_NEWEST = 32  # of a larger burst, by the files' times and by their names
_SWEPT = 1000  # older files that each look checks for a rewrite
_SETTLED = 3e9  # ns after which a folder's time of change is surely up to date
log = logging.getLogger(__name__)


class Folder:
    """Finds new and rewritten files by polling, which also works on network disks.

    Only a folder that has changed is listed, and only its new and its latest files are examined.
    """

    def __init__(self, root: Path, skipped: Path) -> None:
        self.root, self.skipped = str(root.resolve()), str(skipped.resolve())
        self._listings: dict[str, tuple[int | None, set[str], list[str]]] = {}
        self._versions: dict[str, tuple[int, ...]] = {}
        self._latest = collections.deque[str](maxlen=BURST)
        self._sweep = list[str]()

    def changes(self) -> list[Path]:
        """Since the last call, the oldest first. Of very many, only the newest."""
        self._sweep = self._sweep or list(self._versions)
        swept, self._sweep[-_SWEPT:] = self._sweep[-_SWEPT:], []
        changed = {}
        for name in {*self._new(self.root), *self._latest, *swept}:
            with contextlib.suppress(OSError):
                status = os.stat(name)  # noqa: PTH116  (a Path for each would double the time)
                if self._versions.get(name) != (now := (status.st_mtime_ns, status.st_size)):
                    self._versions[name] = changed[name] = now
        names = sorted(changed, key=lambda name: (changed[name][0], name))
        if len(names) > BURST:
            newest = {*names[-_NEWEST:], *sorted(names)[-_NEWEST:]}
            names = [name for name in names if name in newest]
        self._latest.extend(names)
        return [*map(Path, names)]

    def _new(self, folder: str) -> Iterator[str]:
        listed, files, folders = self._listings.get(folder, (None, set(), []))
        try:
            if (changed := os.stat(folder).st_mtime_ns) != listed:  # noqa: PTH116
                before, (files, folders) = files, self._list(folder)
                settled = time.time_ns() - changed > _SETTLED
                self._listings[folder] = changed if settled else None, files, folders
                for name in before - files:
                    self._versions.pop(name, None)
                for name in files - before:
                    if not is_companion(name.rpartition(os.sep)[2]):
                        yield name
        except OSError:  # the disk is away, or the folder was deleted
            self._listings.pop(folder, None)
            for name in files:
                self._versions.pop(name, None)
        for inner in folders:
            yield from self._new(inner)

    def _list(self, folder: str) -> tuple[set[str], list[str]]:
        files, folders = set(), []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "__")):
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    files.add(entry.path)
                elif entry.path != self.skipped:
                    folders.append(entry.path)
        return files, folders


@dataclass(frozen=True, eq=False)
class Frame:
    """One time of one product."""

    time: np.datetime64
    product: Hashable  # equal for frames that can be stacked
    rain: xr.DataArray  # (1, [z,] y, x)
    files: tuple[Path, ...]

    def replaces(self, other: Frame) -> bool:
        """Whether both are issues of the same frame."""
        return self.product == other.product and bool(abs(self.time - other.time) <= SLACK)


class Feed:
    """Holds the frames that arrived last: enough for a forecast, and for one on another grid."""

    def __init__(self, history: int, reading: Mapping[str, Any], folder: Path) -> None:
        self.history, self.reading, self.folder = history, reading, folder
        self.frames = list[Frame]()  # in order of arrival
        self._refused = list[Path]()  # the latest, which may open once others have come

    def take(self, files: list[Path], since: np.datetime64 | None) -> list[Frame]:
        """The new frames in `files`, the oldest first. Those before `since` serve nothing."""
        refused, found = dict[Path, str](), list[Frame]()
        wanted = {*files, *self._refused}
        # A polar volume joins its neighbours, and a lone total takes its period from the others.
        context = {*wanted, *(path for frame in self.frames[-2:] for path in frame.files)}
        if context := {path for path in context if path.is_file()}:
            for piece in list_pieces(context, refused, self.folder, **self.reading):
                if not wanted.isdisjoint(piece.files):
                    with noting(refused):
                        found += self._frames(piece.open(), piece.files)
        order = {path: index for index, path in enumerate(files)}
        found.sort(key=lambda frame: (frame.time, max(order.get(f, -1) for f in frame.files)))
        by_product: dict[Hashable, list[Frame]] = collections.defaultdict(list)
        for frame in found:
            if since is None or frame.time >= since:
                by_product[frame.product].append(frame)
        latest = {*itertools.chain(*(f[-2 * self.history :] for f in by_product.values()))}
        new = []
        for frame in filter(latest.__contains__, found):
            with noting(refused):
                frame.rain.load()
                new += [frame] * self._hold(frame)
        messages = [message for path, message in refused.items() if path in order]
        for message in messages[-5:]:
            log.warning("Passed over: %s", message)
        self._refused = [*refused][-self.history :]
        return [frame for frame in new if frame in self.frames]

    def _frames(self, rain: xr.DataArray, files: tuple[Path, ...]) -> list[Frame]:
        if Header.of(rain, native=True).is_forecast or rain.sizes.get("member", 1) > 1:
            log.warning("Passed over: %s is a forecast, and no observation.", files[0])
            return []
        rain, grid = rain.drop_vars(["rho_hv", REFERENCE_TIME], errors="ignore"), Grid.of(rain)
        product = grid.key, grid.layout.flipped, rain.attrs["units"], rain.sizes.get("z")
        times = list(enumerate(rain["time"].values))[-self.history :]
        return [Frame(time, product, rain.isel(time=[index]), files) for index, time in times]

    def _hold(self, frame: Frame) -> bool:
        """Whether the frame says anything new."""
        for old in [old for old in self.frames if frame.replaces(old)]:
            if np.array_equal(old.rain.values, frame.rain.values, equal_nan=True):
                return False
            log.info("The frame of %s was reissued in %s.", iso(frame.time), frame.files[0].name)
            self.frames.remove(old)
        self.frames.append(frame)
        alike = [old for old in self.frames if old.product == frame.product]
        others = [old for old in self.frames if old.product != frame.product]
        for old in alike[: -self.history - 4] + others[: -self.history - 4]:
            self.frames.remove(old)
        return True

    def up_to(self, last: Frame) -> xr.DataArray:
        """The frames of the product of `last`, which ends them."""
        frames = [f for f in self.frames if f.product == last.product and f.time <= last.time]
        frames = sorted(frames, key=lambda frame: frame.time)[-self.history :]
        rain = xr.concat(
            [f.rain for f in frames], "time", coords="minimal", compat="override", join="override"
        )
        return rain.drop_attrs(deep=False).assign_attrs(last.rain.attrs)
