"""One reader for each file format, chosen by a file's content and never by its suffix."""

import re
from collections.abc import Callable
from pathlib import Path

import h5py
import xarray as xr

from precip_common.errors import InputError
from precip_common.io.readers import arrays, cf, geotiff, images, knmi, mrms, odim, radolan
from precip_common.io.readers.base import Options, head, seekable

Reader = Callable[[Path, Options], xr.DataArray]

_SIGNATURES: dict[bytes, Reader | str] = {
    b"GRIB": mrms.read,
    b"\x93NUMPY": arrays.read_npy,
    b"PK\x03\x04": arrays.read_npz,
    b"II*\0": geotiff.read,
    b"MM\0*": geotiff.read,
    b"II+\0": geotiff.read,
    b"MM\0+": geotiff.read,
    b"P5": images.read_pgm,
    b"GIF8": images.read_gif,
    b"AR2V": "nexradlevel2",
    b"ARCHIVE2": "nexradlevel2",
    b"<volume": "rainbow",
    b"\x1b\0": "iris",
}
_UNSUPPORTED = {
    rb".{0,64}BUFR": "BUFR",
    rb".{0,16}(SDUS|NXUS)\d\d ": "a NEXRAD Level III product",
    rb"<product": "a Rainbow product",
    rb"(.{4})?UF": "Universal Format (UF)",
    rb"\x0e\x03\x13\x01": "HDF4",
    rb"\0\0\x02\0.{512}\0\0\x02\0": "a Met Office Nimrod file",
    rb".{257}ustar": "a tar archive",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
    rb"(?i)\s*<(!doctype )?html": "a web page",
}
_NOT_READ = "which is not among the formats that are read."
_IRIS_RAW = b"\x0f\0"  # the product's type code
_CFRADIAL = "sweep_start_ray_index"


def identify(path: Path) -> Reader | str:
    """The reader of a gridded file, or the name of a polar format."""
    if path.is_dir():
        return cf.read
    start = head(path, 2**16)
    if start.startswith(b"CDF"):
        return "cfradial1" if _CFRADIAL.encode() in start else cf.read
    if start.startswith(b"\x89HDF"):
        with h5py.File(seekable(path)) as file:
            if "scan0" in file or "scan1" in file:
                maker = "GAMIC" if "scan0" in file else "KNMI"
                raise InputError(f"It is a {maker} polar volume, {_NOT_READ} Convert it to ODIM.")
            if "what" in file:
                return "odim" if odim.is_polar(file) else odim.read
            if "image1" in file and "geographic" in file:
                return knmi.read
            if _CFRADIAL in file:
                return "cfradial1"
            return "cfradial2" if "sweep_group_name" in file else cf.read
    if radolan.SIGNATURE.match(start):
        return radolan.read
    if start.startswith(b"\x1b\0") and start[12:14] == b"\x1a\0" and start[24:26] != _IRIS_RAW:
        raise InputError(f"It is an IRIS product, {_NOT_READ} Give the RAW volume, or ODIM.")
    for signature, reader in _SIGNATURES.items():
        if start.startswith(signature):
            return reader
    if not start:
        raise InputError("The file is empty. Replace it or leave it out.")
    for pattern, name in _UNSUPPORTED.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"It is {name}, {_NOT_READ} Leave it out, unpack it or convert it.")
    raise InputError(
        "It is in none of the known formats (NetCDF, Zarr, ODIM or KNMI HDF5, MRMS GRIB2, RADOLAN, "
        "GeoTIFF, NumPy, FMI PGM, MeteoSwiss GIF, NEXRAD, Rainbow, IRIS, CfRadial). "
        "Leave it out, or unpack it if it is an archive."
    )
