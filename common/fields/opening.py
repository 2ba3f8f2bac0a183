"""`open_rain`: radar files of any supported format as one labelled array."""

import xarray as xr

from precip_common.fields.listing import Source, list_files
from precip_common.fields.readers import cf
from precip_common.fields.readers.base import Options
from precip_common.fields.series import Series
from precip_common.fields.stack import Part, naming, stack, version_of


def open_rain(
    source: Source,
    *,
    units: str | None = None,
    time_step: float | None = None,
    pixel_size: float | None = None,
    zr: tuple[float, float] | None = None,
    variable: str | None = None,
    native: bool = False,
) -> xr.DataArray:
    """Opens a path, folder, glob or list as ([member,] time, [z,] y, x), in mm/h or dBZ."""
    options = Options(units or None, time_step or None, pixel_size or None, variable or None)
    parts = []
    for path in list_files(source):
        with naming(path):
            array = cf.read(path, options)
            if units:
                array.attrs["units"] = units
            if zr:
                array.attrs["zr_a"], array.attrs["zr_b"] = zr
            series = Series.of(array, native=native)
            parts.append(Part(path, series, array.close, version_of(path)))
    return stack(parts, 60 * time_step if time_step else None)
