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
from precip_common.fields.notes import assume
from precip_common.fields.units import DBZ, NO_ECHO, RATE
from precip_common.io.gridding import Site, Sweep
from precip_common.io.readers.base import Options, attribute, seekable, series

_UNITS = {"RATE": RATE, "ACRR": "mm"} | dict.fromkeys(("DBZH", "DBZ", "DBZV", "TH"), DBZ)
_UNSUPPORTED = {
    "ELEV": "vertical sections (RHI)",
    "RAY": "single rays",
    "AZIM": "a product in azimuth and range",
    "XSEC": "vertical cross sections",
    "VP": "vertical profiles",
    "PIC": "pictures",
}
_NOMINAL = datetime.timedelta(minutes=10)  # how far a product's own times may lie from its stamp


def is_polar(file: h5py.File) -> bool:
    """Whether the file holds sweeps. Refuses what is faulty, or neither sweeps nor maps."""
    kind = _get(file, "what", "object")
    if kind in _UNSUPPORTED:
        raise InputError(f"It is ODIM of {_UNSUPPORTED[kind]}, not maps or sweeps. Leave it out.")
    if _is_true(file, "malfunc"):
        raise InputError("The radar marks it as a malfunction (how/malfunc). Leave it out.")
    return kind in ("PVOL", "SCAN")


def _is_true(node: h5py.Group, name: str) -> bool:
    return str(_get(node, "how", name)).lower() in ("true", "1", "1.0")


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
            # Denmark's composites name it on the group itself.
            quantity = _get(data, "what", "quantity") or attribute(data.attrs.get("quantity"))
            found.setdefault(str(quantity or _get(data, "what", "product")), []).append(data)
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
        layers = [layer for layer in found[quantity] if not _is_true(layer, "malfunc")]
        if not layers:
            raise InputError("The radar marks it as a malfunction (how/malfunc). Leave it out.")
        attrs = {"units": _UNITS.get(quantity), "format": f"ODIM HDF5 {quantity}"}
        attrs |= {key: value for key in ("zr_a", "zr_b") if (value := _get(layers[0], "how", key))}
        coords, nominal = _coordinates(layers[0], attrs), _time(file)
        if _get(file, "what", "object") == "CVOL" and len(layers) > 1:
            layers.sort(key=lambda layer: _get(layer, "what", "prodpar"))
            heights = [float(_get(layer, "what", "prodpar")) for layer in layers]
            coords["z"] = ("z", heights, {"units": "m"})
            frames = [layers]
        else:  # other heights and products of the same quantity are passed over
            kinds = [
                str([_get(each, "what", key) for key in ("product", "prodpar")]) for each in layers
            ]
            alike = [layer for layer, kind in zip(layers, kinds, strict=True) if kind == kinds[0]]
            frames = [[layer] for layer in {_span(each)[1]: each for each in alike[::-1]}.values()]
        spans = [_span(frame[0]) for frame in frames]
        named = re.search("(?i)(fore|now)cast", str(_get(layers[0], "what", "prodname")))
        simulated = named or any(_is_true(frame[0], "simulated") for frame in frames)
        times = [end or nominal for _, end in spans]
        if len(frames) == 1 and not simulated and _stands_for(nominal, *spans[0], quantity):
            times = [nominal]
        ahead = len(frames) == 1 and nominal and (spans[0][0] or nominal) > nominal + _NOMINAL
        # The analysis that starts a run of the DWD says that it is not simulated.
        is_run = ahead or simulated or _get(layers[0], "how", "simulated") is not None
        dry = NO_ECHO if attrs["units"] == DBZ else 0.0
        names = [[layer.name for layer in frame] for frame in frames]
    periods = [
        60 * round((end - start).total_seconds() / 60)
        if quantity == "ACRR" and start and end
        else None
        for start, end in spans
    ]
    decoders = [functools.partial(_decode_layers, path, each, dry) for each in names]
    return series(decoders, coords, times, attrs, periods, nominal if is_run else None)


def _span(data: h5py.Group) -> tuple[datetime.datetime | None, datetime.datetime | None]:
    return _time(data, "start"), _time(data, "end")


def _stands_for(
    nominal: datetime.datetime | None,
    start: datetime.datetime | None,
    end: datetime.datetime | None,
    quantity: str,
) -> bool:
    """Whether the file's stamp is its frame's time. A total's is its end."""
    if not (nominal and start and end):
        return bool(nominal)
    if quantity == "ACRR" and start < end:
        return abs(end - nominal) < (end - start) / 2
    return start - _NOMINAL <= nominal <= end + _NOMINAL


def _decode_layers(path: Path, names: list[str], dry: float) -> np.ndarray:
    with h5py.File(seekable(path)) as file:
        layers = [_decode(file[name], dry) for name in names]
    return np.stack(layers) if len(layers) > 1 else layers[0]


def _coordinates(data: h5py.Group, attrs: dict[Any, Any]) -> dict[str, Any]:
    """The grid is centred between its corners: some writers give them for the cells' centres."""
    height, width = data["data"].shape
    check_map(height, width)
    where = functools.partial(_get, data, "where")
    corners = [pair for pair in (("LL", "UR"), ("UL", "LR")) if where(f"{pair[0]}_lon") is not None]
    if not (where("projdef") and corners):
        if None in map(where, ("lat", "lon", "xscale", "yscale")):
            raise InputError("It is an ODIM image that states no projection and corners. Add them.")
        scale = 1000 if where("xscale") < 10 else 1  # against the standard, some are kilometres
        dy, dx = scale * where("yscale"), scale * where("xscale")
        assume(
            attrs, f"With no projection, it is taken as centred on its radar, in {dx:g} m cells."
        )
        crs = f"+proj=aeqd +lat_0={where('lat')} +lon_0={where('lon')} +datum=WGS84"
        return placed(*centres((height, width), dy * height / 2, -dx * width / 2, dy, dx), crs)
    crs = projection.in_metres(where("projdef"))
    proj = pyproj.Proj(crs)
    points = [proj(where(f"{corner}_lon"), where(f"{corner}_lat")) for corner in corners[0]]
    (west, east), (south, north) = map(sorted, zip(*points, strict=True))
    dy, dx = (north - south) / height, (east - west) / width
    if proj.crs.is_projected:
        dy, dx = _get(data, "where", "yscale", dy), _get(data, "where", "xscale", dx)
    north, west = (north + south + dy * height) / 2, (west + east - dx * width) / 2
    return placed(*centres((height, width), north, west, dy, dx), crs)


def describe_volume(path: Path, variable: str | None) -> dict[str, Any]:
    """The fields of a `polar.Scan`.

    The volume's own time stamp is not used: some services give the end of the scan.
    """
    with h5py.File(seekable(path)) as file:
        datasets = _numbered(file, "dataset")
        turns = [each for each in datasets if _get(each, "where", "elangle") is not None]
        sound = [each for each in turns if not _is_true(each, "malfunc")]
        if not sound:
            cause = "marked as a malfunction (how/malfunc)" if turns else "of vertical sections"
            raise InputError(f"It is an ODIM volume {cause}. Leave it out.")
        start = min(filter(None, (_time(each, "start") for each in datasets)), default=_time(file))
        ends = sound[0], sound[-1]
        moments = _moments(_quantities(list(ends)), variable)
        if "dbz" not in moments:
            moments = _moments(_quantities(sound), variable)
        return {
            "site": Site(
                *(float(_get(file, "where", k, np.nan)) for k in ("lat", "lon", "height"))
            ),
            "start": np.datetime64(start, "ns"),
            "reach": max(
                _get(end, "where", "nbins") * _get(end, "where", "rscale") for end in ends
            ),
            "moments": set(moments),
            "elevation": float(_get(sound[0], "where", "elangle")) if len(datasets) == 1 else None,
            "faulty": len(turns) - len(sound),
        }


def _moments(found: dict[str, list[h5py.Group]], variable: str | None) -> dict[str, h5py.Group]:
    reflectivities = [variable] if variable else [name for name in _UNITS if _UNITS[name] == DBZ]
    return {
        moment: found[name][0]
        for moment, candidates in {"dbz": reflectivities, "rho_hv": ["RHOHV"]}.items()
        for name in reversed(candidates)
        if name in found
    }


def read_sweeps(path: Path, variable: str | None) -> Iterator[Sweep]:
    """Read with h5py: through xradar a volume takes several times as long as gridding it."""
    with h5py.File(seekable(path)) as file:
        in_km = "V2_4" not in str(file.attrs.get("Conventions"))
        for dataset in _numbered(file, "dataset"):
            moments = _moments(_quantities([dataset]), variable)
            where = dataset["where"].attrs
            if not moments or "elangle" not in where or _is_true(dataset, "malfunc"):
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
