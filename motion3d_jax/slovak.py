"""The paper's data set: 27,750 volumes of the Slovak radar network (doi:10.5281/zenodo.20077116).

    DIR/radar_files/YYYYMMDDHHMM.npy    raw uint8 (16, 517, 755) with no NumPy header; row 0 south
    DIR/metadata/metadata.csv           times, sequence starts, groups, scores, radars that were up
    DIR/metadata/mask_{kb,kh,mj,sl}.h5  each radar's coverage

The metadata folder is `data/metadata` in github.com/kinit-sk/volumetric-motion-fields.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
import pandas as pd
import xarray as xr

from motion3d_jax.volumes import centre, pool_levels
from precip_common.datasets.cases import spread
from precip_common.errors import InputError
from precip_common.fields import NO_ECHO, Field, Grid, dbz_to_rate, to_field
from precip_common.fields.description import Description, span
from precip_common.fields.times import seconds
from precip_common.io import list_files, open_rain
from precip_common.io.lazy import Keys, on_demand, select
from precip_common.io.listing import Paths
from precip_common.io.readers.base import naming
from precip_common.numerics.tiling import pad_to
from precip_common.settings import EvaluationSettings

if TYPE_CHECKING:
    import grain

SHAPE = (16, 517, 755)
SPACING = (2 * 258_536.5 / 516, 2 * 377_508.25 / 754)  # metres
LEVEL_STEP = 500.0  # metres
STEP = np.timedelta64(300, "s")
RADARS = ("kb", "kh", "mj", "sl")
TEST_FROM = np.datetime64("2022-01-01")
VALIDATION_GROUPS = 20  # every 20th group before that validates
NO_ECHO_CODE = 64  # 0 dBZ; code 0 (missing) stands for no echo too
DBZ = np.array([NO_ECHO, *np.arange(1, 256) / 2 - 32], "float32")


def is_slovak(folder: str | Path) -> bool:
    """Whether a folder has the data set's layout."""
    return Path(folder, "metadata", "metadata.csv").is_file()


def open_any(source: Paths, **options: Any) -> xr.DataArray:
    """`open_rain`, or the data set's raw files, known by the metadata folder beside them."""
    files = list_files(source)
    if is_slovak(folder := files[0].absolute().parent.parent):
        return Slovak(folder).open_files(files)
    return open_rain(files, **options)


class Slovak:
    """The published splits. Windows whose files are not all there are left out."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        with naming(path := self.folder / "metadata" / "metadata.csv"):
            table = pd.read_csv(path, dtype={"datetime": str}).sort_values("datetime")
            self.times = pd.to_datetime(table["datetime"], format="%Y%m%d%H%M").to_numpy("M8[ns]")
            self.names = (table["datetime"] + ".npy").to_numpy(str)
            self.up = table[list(RADARS)].to_numpy(bool)
            self.score, self.start = table["score"].to_numpy(), table["seq_start"].to_numpy(bool)
            earlier = np.where(table["group"] % VALIDATION_GROUPS == 0, "validation", "train")
        self.split = np.where(self.times >= TEST_FROM, "test", earlier)
        there = [path.name for path in (self.folder / "radar_files").glob("*.npy")]
        self.present = np.isin(self.names, there)
        self.coverage = np.stack([self._coverage(radar) for radar in RADARS])
        self.grid = Grid.local(SHAPE[1:], SPACING)

    @property
    def description(self) -> Description:
        """What a model card says of this data set."""
        splits = ("train", "validation", "test")
        files = {s: self.names[self.present & (self.split == s)].tolist() for s in splits}
        return Description(files, span(SPACING), (float(seconds(STEP)),) * 2)

    def origin(self, choice: EvaluationSettings) -> str:
        """See `DataSource`."""
        return "all Slovak splits" if choice.split == "all" else "the Slovak test split (2022)"

    def starts(self, split: str, frames: int) -> np.ndarray:
        """The rows at which `frames` frames in a row begin."""
        rows = np.flatnonzero(self.start[: max(len(self.start) - frames + 1, 0)])
        window = rows[:, None] + np.arange(frames)
        whole = self.present[window].all(1) & (np.diff(self.times[window]) == STEP).all(1)
        rows = rows[whole & ((self.split[window] == split).all(1) | (split == "all"))]
        if not len(rows):
            raise InputError(
                f"{self.folder / 'radar_files'} has no {frames} frames in a row of the {split} "
                "split. Unpack the whole data set there."
            )
        return rows

    def windows(
        self, split: str, frames: int, size: int, seed: int, levels: int = 0
    ) -> grain.MapDataset:
        """Calls that read [time, z, size, size] in mm/h, pooled to `levels`, with row 0 north.

        Training draws sequences without end, in proportion to their score, crops them anywhere and
        flips them. Validation goes once through its sequences, and crops their centres.
        """
        import grain  # slow to import, and only training needs it

        rows, spare = self.starts(split, frames), np.maximum(np.array(SHAPE[1:]) - size, 0)
        chances = self.score[rows] / self.score[rows].sum()
        rates = dbz_to_rate(DBZ)

        def read(first: int, corner: np.ndarray, flips: Sequence[int]) -> np.ndarray:
            crop = [slice(start, start + size) for start in corner]
            rain = np.stack(
                [self._frame(first + n, first, rates, crop, levels) for n in range(frames)]
            )
            return np.flip(pad_to(rain, (size, size)), tuple(flips))

        def draw(_: int, rng: np.random.Generator) -> Callable[[], np.ndarray]:
            flips = [axis for axis in (-2, -1) if rng.integers(2)]
            return partial(read, rng.choice(rows, p=chances), rng.integers(spare + 1), flips)

        if split == "train":
            return grain.MapDataset.range(1).repeat().random_map(draw, seed=seed)
        centred = grain.MapDataset.source([partial(read, row, spare // 2, []) for row in rows])
        return centred.shuffle(seed)

    def cases(self, frames: int, choice: EvaluationSettings) -> Iterator[Field]:
        """The chosen sequences, cropped to the centre."""
        rows = self.starts(choice.split, frames)
        for row in rows[spread(len(rows), choice.cases)]:
            rain = self._labelled(row + np.arange(frames), np.full(frames, row))
            yield to_field(rain[:, :, *centre(SHAPE[1:], choice.size)])

    def open_files(self, files: Sequence[Path]) -> xr.DataArray:
        """Some of the data set's files as one series."""
        if strays := [file for file in files if file.name not in self.names]:
            raise InputError(f"{strays[0]} is not listed in metadata.csv. Leave it out.")
        rows = np.flatnonzero(np.isin(self.names, [file.name for file in files]))
        return self._labelled(rows, since=rows)

    def _labelled(self, rows: np.ndarray, since: np.ndarray) -> xr.DataArray:
        """Reflectivity (time, z, y, x) that is read on demand."""

        def read(keys: Keys) -> np.ndarray:
            pairs = zip(rows[keys["time"]], since[keys["time"]], strict=True)
            values = np.stack([self._frame(row, first, DBZ) for row, first in pairs])
            return select(values, keys | {"time": slice(None)})

        coords = {
            "time": self.times[rows],
            "z": ("z", LEVEL_STEP * np.arange(1, SHAPE[0] + 1), {"units": "m"}),
            "y": ("y", self.grid.y, {"units": "m"}),
            "x": ("x", self.grid.x, {"units": "m"}),
        }
        sizes = dict(zip(coords, (len(rows), *SHAPE), strict=True))
        return xr.DataArray(on_demand(sizes, read, {"units": "dBZ"}), coords, name="reflectivity")

    def _frame(
        self,
        row: int,
        since: int,
        decode: np.ndarray,
        crop: Sequence[slice] = (slice(None),) * 2,
        levels: int = 0,
    ) -> np.ndarray:
        """A volume through the table `decode`; NaN where cover lapsed since the row `since`."""
        with naming(path := self.folder / "radar_files" / self.names[row]):
            codes = np.fromfile(path, "uint8").reshape(SHAPE)[:, ::-1][:, *crop]
        # Levels are pooled as bytes, which are in the order of their dBZ once no echo is 0.
        codes = pool_levels((codes * (codes != NO_ECHO_CODE))[None], levels)[0]
        states = np.unique(self.up[since : row + 1], axis=0)
        seen = np.all([self.coverage[up].any(0) for up in states], axis=0)
        return np.where(seen[*crop], decode[codes], np.float32("nan"))

    def _coverage(self, radar: str) -> np.ndarray:
        path = self.folder / "metadata" / f"mask_{radar}.h5"
        with naming(path), h5py.File(path) as file:
            return file["mask/data"][()].reshape(SHAPE).any(0)[::-1]
