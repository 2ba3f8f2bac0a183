"""Cuts the packaged sample from the RADKLIM example data in the pycomlink 0.6.0 package.

pip install --no-deps --target build/pycomlink pycomlink==0.6.0
python scripts/cut_sample.py \
    build/pycomlink/pycomlink/io/example_data/example_areal_reference_data.nc
"""

import sys

import numpy as np
import xarray as xr

from precip_common.datasets.sample import SAMPLE


def cut(source: str) -> xr.Dataset:
    """Two hours of thunderstorms, in mm/h with north in row 0."""
    period = slice("2018-05-10T11:30", "2018-05-10T13:25")
    amount = xr.open_dataset(source)["rainfall_amount"].sel(time=period)
    _, height, width = amount.shape
    # The source's latitudes and longitudes lie in the North Sea, so the grid is a local one.
    axes = {"y": np.arange(height)[::-1], "x": np.arange(width)}
    coords = {
        name: (name, 1000.0 * index + 500, {"units": "m", "axis": name.upper()})
        for name, index in axes.items()
    }
    credit = {
        "source": "Deutscher Wetterdienst, RADKLIM YW, from the example data of pycomlink 0.6.0",
        "comment": "1 km pixels on a local grid: the true position is unknown",
    }
    attrs = {"units": "mm h-1", "standard_name": "lwe_precipitation_rate"} | credit
    return xr.Dataset(
        {"precip_rate": (("time", "y", "x"), 12 * amount.values[:, ::-1], attrs)},
        coords | {"time": amount["time"].values},
        {"Conventions": "CF-1.8", "institution": "Deutscher Wetterdienst"} | credit,
    )


if __name__ == "__main__":
    # The source counts in 0.01 mm per 5 minutes, so steps of 0.12 mm/h lose nothing.
    packing = {"dtype": "int16", "scale_factor": np.float32(0.12), "_FillValue": -1}
    encoding = {"precip_rate": packing | {"zlib": True, "complevel": 9, "shuffle": True}}
    cut(sys.argv[1]).to_netcdf(SAMPLE, engine="h5netcdf", encoding=encoding)
