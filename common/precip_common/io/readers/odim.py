"""ODIM HDF5, versions 2.0 to 2.4: composites, and the sweeps of polar volumes."""

import datetime
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyproj
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import projection
from precip_common.fields.grid import centres, placed
from precip_common.fields.limits import check_map
from precip_common.fields.units import DBZ, NO_ECHO, RATE
from precip_common.io.gridding import Site, Sweep
from precip_common.io.readers.base import Options, attribute, composite, seekable

_UNITS = {"RATE": RATE, "ACRR": "mm"} | dict.fromkeys(("DBZH", "DBZ", "DBZV", "TH"), DBZ)


def is_polar(file: h5py.File) -> bool:
    """Whether the file holds sweeps."""
    return attribute(file["what"].attrs.get("object")) in ("PVOL", "SCAN")


def _get(node: h5py.Group, group: str, name: str, default: Any = None) -> Any:
    """An attribute of what, where or how. Data inherits them from its dataset, and that from /."""
    parts = node.name.split("/")
    for depth in range(len(parts), 0, -1):
        holder = node.get("/".join([*parts[:depth], group]))
        if holder is not None and (value := holder.attrs.get(name)) is not None:
            return attribute(value)
    return default


def _numbered(node: h5py.Group, prefix: str) -> list[h5py.Group]:
    names = [name for name in node if re.fullmatch(rf"{prefix}\d+", name)]
    return [node[name] for name in sorted(names, key=lambda name: (len(name), name))]


def _quantities(datasets: list[h5py.Group]) -> dict[str, list[h5py.Group]]:
    found: dict[str, list[h5py.Group]] = {}
    for dataset in datasets:
        for data in _numbered(dataset, "data"):
            found.setdefault(str(_get(data, "what", "quantity")), []).append(data)
    return found


def _time(node: h5py.Group, prefix: str = "") -> datetime.datetime | None:
    date, time = (_get(node, "what", prefix + name) for name in ("date", "time"))
    return (
        datetime.datetime.strptime(date + time[:6].ljust(6, "0"), "%Y%m%d%H%M%S") if date else None
    )


def _decode(data: h5py.Group, dry: float) -> np.ndarray:
    """offset + gain * value, with `nodata` as NaN and `undetect` as `dry`.

    Where one code serves for both, as in Australian volumes, it is dry.
    """
    array = data["data"]
    check_map(*array.shape)
    raw = array[()]
    values = raw.astype(np.float32)
    values *= _get(data, "what", "gain", 1.0)
    values += _get(data, "what", "offset", 0.0)
    for name, meaning in (("nodata", np.nan), ("undetect", dry)):
        if (code := _get(data, "what", name)) is not None:
            np.putmask(values, raw == code, meaning)
    return values


def read(path: Path, options: Options) -> xr.DataArray:
    """A Cartesian product."""
    with h5py.File(seekable(path)) as file:
        found = _quantities(_numbered(file, "dataset"))
        wanted = [options.variable] if options.variable else _UNITS
        quantity = next((name for name in wanted if name in found), None)
        if quantity is None:
            raise InputError(
                f"It holds {', '.join(found) or 'nothing'}, but none of {', '.join(wanted)}. "
                "Leave it out, or name the quantity with --variable and state its units."
            )
        layers = found[quantity]
        data, coords = layers[0], _coordinates(layers[0])
        if _get(file, "what", "object") == "CVOL" and len(layers) > 1:
            layers.sort(key=lambda layer: _get(layer, "what", "prodpar"))
            heights = [float(_get(layer, "what", "prodpar")) for layer in layers]
            coords["z"] = ("z", heights, {"units": "m"})
        else:
            layers = layers[:1]
        attrs = {"units": _UNITS.get(quantity), "format": f"ODIM HDF5 {quantity}"}
        attrs |= {key: value for key in ("zr_a", "zr_b") if (value := _get(data, "how", key))}
        start, end = _time(data, "start"), _time(data, "end")
        period = 60 * round((end - start).total_seconds() / 60) if start and end else None
        dry = NO_ECHO if attrs["units"] == DBZ else 0.0
        decode = functools.partial(_decode_layers, path, [layer.name for layer in layers], dry)
        return composite(decode, coords, _time(file), attrs, period if quantity == "ACRR" else None)


def _decode_layers(path: Path, names: list[str], dry: float) -> np.ndarray:
    with h5py.File(seekable(path)) as file:
        layers = [_decode(file[name], dry) for name in names]
    return np.stack(layers) if len(layers) > 1 else layers[0]


def _coordinates(data: h5py.Group) -> dict[str, Any]:
    """The grid is centred between its corners: some writers give them for the cells' centres."""
    height, width = data["data"].shape
    check_map(height, width)
    crs = projection.in_metres(_get(data, "where", "projdef"))
    proj = pyproj.Proj(crs)
    (west, south), (east, north) = (
        proj(_get(data, "where", f"{corner}_lon"), _get(data, "where", f"{corner}_lat"))
        for corner in ("LL", "UR")
    )
    dy, dx = (north - south) / height, (east - west) / width
    if proj.crs.is_projected:
        dy, dx = _get(data, "where", "yscale", dy), _get(data, "where", "xscale", dx)
    north, west = (north + south + dy * height) / 2, (west + east - dx * width) / 2
    return placed(*centres((height, width), north, west, dy, dx), crs)


def describe_volume(path: Path) -> tuple[Site, np.datetime64, float, set[str], float | None]:
    """The site, the first ray's time, the range, the moments and a lone sweep's elevation.

    The volume's own time stamp is not used: some services give the end of the scan.
    """
    with h5py.File(seekable(path)) as file:
        datasets = _numbered(file, "dataset")
        site = Site(*(float(_get(file, "where", key)) for key in ("lat", "lon", "height")))
        start = min(filter(None, (_time(each, "start") for each in datasets)), default=_time(file))
        ends = [
            _get(each, "where", "nbins") * _get(each, "where", "rscale")
            for each in (datasets[0], datasets[-1])
        ]
        moments = set(_moments(_quantities(datasets[:1]) | _quantities(datasets[-1:])))
        lone = float(_get(datasets[0], "where", "elangle")) if len(datasets) == 1 else None
    return site, np.datetime64(start, "ns"), max(ends), moments, lone


def _moments(found: dict[str, list[h5py.Group]]) -> dict[str, h5py.Group]:
    names = {"dbz": [name for name in _UNITS if _UNITS[name] == DBZ], "rho_hv": ["RHOHV"]}
    return {
        moment: found[name][0]
        for moment, candidates in names.items()
        for name in reversed(candidates)
        if name in found
    }


def read_sweeps(path: Path) -> Iterator[Sweep]:
    """Read with h5py: through xradar a volume takes several times as long as gridding it."""
    with h5py.File(seekable(path)) as file:
        in_km = "V2_4" not in str(file.attrs.get("Conventions"))
        for dataset in _numbered(file, "dataset"):
            moments = _moments(_quantities([dataset]))
            where = dataset["where"].attrs
            if not moments or "elangle" not in where:
                continue
            dry = {"dbz": NO_ECHO, "rho_hv": np.nan}
            values = {name: _decode(data, dry[name]) for name, data in moments.items()}
            rays = len(next(iter(values.values())))
            gate, start = attribute(where["rscale"]), attribute(where.get("rstart", 0))
            yield Sweep(
                elevation=attribute(where["elangle"]),
                azimuths=_azimuths(dataset, rays),
                first_gate=start * (1000 if in_km else 1) + gate / 2,
                gate_length=gate,
                moments=values,
            )


def _azimuths(dataset: h5py.Group, rays: int) -> np.ndarray:
    how = dataset["how"].attrs if "how" in dataset else {}
    if "startazA" in how and "stopazA" in how and len(how["startazA"]) == rays:
        start = how["startazA"]
        return (start + ((how["stopazA"] - start + 180) % 360 - 180) / 2) % 360
    return (attribute(how.get("astart", 0)) + (np.arange(rays) + 0.5) * 360 / rays) % 360
