"""What was understood of some radar files, in words and in a picture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from precip_common.cli.arguments import Request
from precip_common.datasets.series import join
from precip_common.datasets.splits import split_by_date
from precip_common.datasets.store import VALUES_AT_ONCE, Block
from precip_common.errors import InputError
from precip_common.fields import Grid, north_up
from precip_common.fields.header import Header
from precip_common.fields.notes import listed, notes_of
from precip_common.fields.times import iso, seconds, snap
from precip_common.fields.units import DBZ, WET, zr_of
from precip_common.io import list_files
from precip_common.io.listing import Paths
from precip_common.io.opening import read_parts
from precip_common.io.parts import describe_grid, products
from precip_common.io.readers.base import Options
from precip_common.io.stack import stack
from precip_common.settings import DataSettings, from_config
from precip_common.verification import figures
from precip_common.verification.figures import PANELS

MAX_FRAMES, MAX_VALUES = 2000, 2**31  # read for the statistics; beyond, they are a sample's


@dataclass(frozen=True)
class _Survey:
    """Statistics of some frames of one product; a volume counts by its column maximum."""

    files: list[Path]
    rain: xr.DataArray
    read: np.ndarray  # the frames that the rest describes
    observed: np.ndarray  # pixels per frame
    wet: np.ndarray
    peak: np.ndarray
    frozen: np.ndarray  # whether a frame is wet and equal to the one before


def inspect_files(request: Request) -> None:
    """`--mode=inspect`, of `--input` or of `data.path`."""
    settings = from_config(request.system.settings, request.config)
    if not (source := request.input or settings.data.path):
        raise InputError("Name the files to inspect with --input.")
    picture = (request.output or Path("inspect.png")).with_suffix(".png")
    print(inspect(source, settings.data, picture, frames=settings.frames))


def inspect(source: Paths, data: DataSettings, picture: Path, *, frames: int = 2) -> str:
    """Describes each product in `source`, and how training would split it.

    Draws the first product in `picture`. `frames` is the length of a training window.
    """
    found, refused = _products(list_files(source), data.reading)
    surveys = []
    for files, rain in found:
        try:
            surveys.append(_survey(files, rain, len(found)))
        except InputError as error:
            refused.append(str(error))
    if not surveys:
        raise InputError(refused[0])
    sections = [_describe(survey) for survey in surveys]
    if refused:
        sections.append([("unreadable", cause) for cause in refused])
    _draw(surveys[0], picture)
    sections.append([*_split(surveys, data, frames), ("picture", str(picture))])
    return "\n\n".join("\n".join(f"{key:12}{text}" for key, text in rows) for rows in sections)


def _products(
    files: list[Path], options: dict[str, Any]
) -> tuple[list[tuple[list[Path], xr.DataArray]], list[str]]:
    """The files as one series for each product, the longest first; and what was refused."""
    reading, refused = Options(**options), dict[Path, str]()
    found, causes = [], []
    groups = products(read_parts(files, reading, refused), refused)
    for parts in sorted(groups, key=len, reverse=True):
        try:
            found.append(([part.path for part in parts], stack(parts, reading.seconds)))
        except InputError as error:
            causes.append(str(error))
    return found, [*refused.values(), *causes]


def _maps(rain: xr.DataArray, quantity: str = "rain") -> np.ndarray:
    """North-up (time, y, x) of the first member."""
    return north_up(rain.isel(member=0, missing_dims="ignore"), quantity)


def _survey(files: list[Path], rain: xr.DataArray, shares: int) -> _Survey:
    total = rain.sizes["time"]
    size = rain.size // total // rain.sizes.get("member", 1)
    count = min(total, max(min(MAX_FRAMES, MAX_VALUES // size) // shares, PANELS))
    read = np.linspace(0, total - 1, count).round().astype(int)
    batches = np.array_split(read, min(count, count * size // VALUES_AT_ONCE + 1))
    rows, last = [], np.empty(0)
    for batch in tqdm(batches, "reading", delay=2):
        for frame in _maps(rain.isel(time=batch).drop_vars("rho_hv", errors="ignore")):
            wet = np.count_nonzero(frame >= WET)
            frozen = wet > 0 and np.array_equal(frame, last, equal_nan=True)
            peak = np.fmax.reduce(frame, axis=None, initial=0)
            rows.append((frame.size - np.count_nonzero(np.isnan(frame)), wet, peak, frozen))
            last = frame
    return _Survey(files, rain, read, *map(np.array, zip(*rows, strict=True)))


def _describe(survey: _Survey) -> list[tuple[str, str]]:
    rain, files = survey.rain, survey.files
    grid, times = Grid.of(rain), rain["time"].values
    names = files[0].name + (f" to {files[-1].name}" if len(files) > 1 else "")
    units = rain.attrs["units"]
    if units == DBZ:
        units += "; rain by Z = {:g} R^{:g}".format(*zr_of(rain.attrs))
    elif rain.attrs["source_units"] != units:
        units += f", from {rain.attrs['source_units']}"
    rows = [
        ("files", f"{len(files)}, {rain.attrs['format']}: {names}"),
        *_describe_times(times),
        ("units", units),
        ("grid", describe_grid(grid)),
        ("projection", _describe_place(grid)),
    ]
    if "z" in rain.dims:
        z = rain["z"]
        span = f"{float(z.min()):g} to {float(z.max()):g} {z.attrs['units']}"
        datum = z.attrs.get("long_name", "no datum stated")
        rho_hv = "with" if "rho_hv" in rain.coords else "no"
        rows.append(("levels", f"{z.size}, {span}, {datum}; {rho_hv} rho_hv"))
    if (header := Header.of(rain)).is_forecast:
        rows.append(
            ("forecast", f"from {iso(np.datetime64(header.reference_time))} UTC: not observed")
        )
    if "member" in rain.dims:
        rows.append(("members", f"{rain.sizes['member']}; the figures below are the first's"))
    coverage = survey.observed / np.prod(grid.shape)
    share = survey.wet.sum() / max(survey.observed.sum(), 1)
    sample = f" in {len(survey.read)} sampled frames" if len(survey.read) < len(times) else ""
    rows += [
        ("coverage", f"{coverage.mean():.1%} of the grid{sample}, at least {coverage.min():.1%}"),
        ("wet share", f"{share:.1%} of it has {WET} mm/h or more; peak {survey.peak.max():.1f}"),
    ]
    for name, flagged in (("all missing", coverage == 0), ("frozen", survey.frozen)):
        if flagged.any():
            rows.append((name, listed([iso(time) for time in times[survey.read[flagged]]])))
    return rows + [(name.split("_")[0], text) for name, text in notes_of(rain.variable).items()]


def _describe_times(times: np.ndarray) -> list[tuple[str, str]]:
    _, step, regular = snap(times)
    if step is None:
        return [("times", f"1 frame, {iso(times[0])} UTC")]
    rhythm = f"every {step / 60:g} min" if regular else f"irregular, mostly {step / 60:g} min apart"
    absent = np.round(seconds(np.diff(times)) / step).astype(int) - 1
    gaps = [f"{absent[i]} after {iso(times[i])}" for i in np.flatnonzero(absent > 0)]
    return [
        ("times", f"{len(times)} frames, {iso(times[0])} to {iso(times[-1])} UTC, {rhythm}"),
        ("gaps", f"frames absent: {listed(gaps)}" if gaps else "none"),
    ]


def _describe_place(grid: Grid) -> str:
    if grid.crs is None:
        name = "none, but each cell has its latitude and longitude" if grid.positions else "none"
    else:
        crs = grid.crs.source_crs if grid.crs.is_bound else grid.crs
        assert crs is not None
        name = crs.coordinate_operation.method_name if crs.coordinate_operation else crs.name
    middle = grid.middle()
    return name + (
        ", centred on latitude {:.2f}, longitude {:.2f}".format(*middle) if middle else ""
    )


def _split(surveys: list[_Survey], data: DataSettings, frames: int) -> list[tuple[str, str]]:
    """Training's own split. A frame that was not read is taken to be like the last that was."""
    blocks = []
    for survey in surveys:
        times = survey.rain["time"].values
        like = np.searchsorted(survey.read, np.arange(len(times)), "right") - 1
        wet = np.where(survey.observed > 0, survey.wet, -1)
        wet = np.where(survey.read[like] == np.arange(len(times)), wet[like], wet[like].clip(0))
        levels = tuple(survey.rain["z"].values.tolist()) if "z" in survey.rain.dims else None
        nothing = np.empty((len(times), 0))
        blocks.append(
            Block((str(survey.files[0]),), nothing, times, wet, Grid.of(survey.rain), levels)
        )
    try:
        splits = split_by_date(join(blocks), data, frames)
    except InputError as error:
        return [("split", f"not enough to train on. {error}")]
    rows = [("split", f"for training windows of {frames} frame(s)")]
    for name, runs in splits.items():
        dates = sorted({iso(time)[:10] for series in runs for time in series.times})
        count = sum(map(len, runs))
        rows.append((name, f"{count} frames on {listed(dates)}" if runs else "none"))
    return rows


def _draw(survey: _Survey, picture: Path) -> None:
    """The first, the last and the wettest frames, north-up."""
    order = [0, len(survey.read) - 1, *np.argsort(-survey.wet, kind="stable")[:1]]
    order += np.linspace(0, len(survey.read) - 1, PANELS).astype(int).tolist()
    chosen = survey.read[sorted(list(dict.fromkeys(map(int, order)))[:PANELS])]
    rain = survey.rain.isel(time=chosen).drop_vars("rho_hv", errors="ignore")
    units = rain.attrs["units"]
    maps = _maps(rain, "dbz" if units == DBZ else "rain")
    titles = [iso(time)[:16].replace("T", " ") for time in rain["time"].values]
    label = "column maximum" if "z" in rain.dims else ""
    figures.save(figures.panels({label: maps}, titles, units), picture)
