"""Real radar that comes with the package. `scripts/cut_sample.py` makes the file."""

from pathlib import Path

import xarray as xr

SAMPLE = Path(__file__).with_name("sample.nc")


def open_sample() -> xr.DataArray:
    """Thunderstorms over Germany on 10 May 2018: 24 frames of 190 x 228 km, 5 minutes apart.

    The data are Deutscher Wetterdienst's RADKLIM YW, in mm/h on a local grid of 1 km. No shipped
    model was trained on this day.
    """
    return xr.load_dataset(SAMPLE, engine="h5netcdf")["precip_rate"]
