import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr

from precip_common.fields.projection import to_mapping

START = np.datetime64("2024-06-01T12:00", "ns")
CRS = "+proj=laea +lat_0=52 +lon_0=10 +x_0=4321000 +y_0=3210000 +ellps=GRS80 +units=m"


@pytest.fixture(scope="session")
def make_rain():
    """Random rain, north-up on cells of 1 x 2 km. Some are dry; the north-west one is missing."""

    def make(frames=4, shape=(7, 9), minutes=5, seed=0):
        rng = np.random.default_rng(seed)
        values = rng.uniform(0.2, 60, (frames, *shape)) * (rng.random((frames, *shape)) < 0.6)
        values[:, 0, 0] = np.nan
        coords = {
            "time": START + np.arange(frames) * np.timedelta64(minutes, "m"),
            "y": ("y", 3_300_500.0 - 1000 * np.arange(shape[0]), {"units": "m"}),
            "x": ("x", 4_001_000.0 + 2000 * np.arange(shape[1]), {"units": "m"}),
            "crs": ((), 0, to_mapping(CRS)),
        }
        attrs = {"units": "mm h-1", "grid_mapping": "crs"}
        return xr.DataArray(values.astype("f4"), coords, ("time", "y", "x"), "precip_rate", attrs)

    return make


@pytest.fixture
def rain(make_rain):
    return make_rain()


@pytest.fixture
def save(tmp_path):
    """Saves as a user would: with plain xarray."""

    def write(data, name="rain.nc", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        data.to_netcdf(path, **{"engine": "h5netcdf"} | options)
        return path

    return write


@pytest.fixture(scope="session")
def write_hdf5():
    """Writes {"group": {attribute: value}, "dataset": array}, with text as fixed-length bytes."""

    def write(path, nodes):
        with h5py.File(path, "w") as file:
            for name, node in nodes.items():
                if isinstance(node, np.ndarray):
                    file[name] = node
                    continue
                for key, value in node.items():
                    stored = np.bytes_(value) if isinstance(value, str) else value
                    file.require_group(name).attrs[key] = stored
        return path

    return write


@pytest.fixture(scope="session")
def degrees_of():
    """(longitude, latitude) of a labelled array's cell."""

    def locate(array, row, column):
        proj = pyproj.Proj(array["crs"].attrs["crs_wkt"])
        return proj(float(array["x"][column]), float(array["y"][row]), inverse=True)

    return locate
