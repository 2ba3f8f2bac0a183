import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

import motion3d_jax
from motion3d_jax import slovak
from precip_common import open_sample

SHAPE = (129, 151)  # most tests share one shape, so that they share the compiled programs


@pytest.fixture(scope="session")
def model():
    return motion3d_jax.load()


@pytest.fixture(scope="session")
def sample():
    return open_sample()


@pytest.fixture
def rain(sample):
    """Eight frames of real storms, with nothing missing."""
    return sample[:8, 20 : 20 + SHAPE[0], 40 : 40 + SHAPE[1]].fillna(0)


@pytest.fixture(scope="session")
def slide(sample):
    """Makes one real frame move rigidly at (u, v) m/s, or at one such wind per level."""

    def make(wind, frames=8, shape=SHAPE, spacing=(1000.0, 1000.0), minutes=5, source=None):
        source = sample[10].fillna(0).values if source is None else source
        points = np.indices(shape) + np.array([20.0, 40.0])[:, None, None]
        levels = []
        for u, v in np.atleast_2d(wind):
            step = 60 * minutes * np.array([-v / spacing[0], u / spacing[1]])[:, None, None]
            moved = [points - (n - 7) * step for n in range(frames)]
            levels.append(
                [ndimage.map_coordinates(source, p, order=1, mode="grid-wrap") for p in moved]
            )
        coords = {
            "time": pd.date_range("2020-06-01", periods=frames, freq=f"{minutes}min"),
            "z": ("z", 1000.0 * np.arange(1, len(levels) + 1), {"units": "m"}),
            "y": ("y", spacing[0] * np.arange(shape[0])[::-1], {"units": "m"}),
            "x": ("x", spacing[1] * np.arange(shape[1]), {"units": "m"}),
        }
        values = np.swapaxes(levels, 0, 1)
        rain = xr.DataArray(values, coords, tuple(coords), "precip_rate", {"units": "mm h-1"})
        return rain if np.ndim(wind) == 2 else rain.isel(z=0, drop=True)

    return make


@pytest.fixture(scope="session")
def wind_error():
    """The root-mean-square error of a forecast's wind in m/s, over the latest frame's rain."""

    def error(forecast, rain, wind):
        squared = (forecast["u"] - wind[0]) ** 2 + (forecast["v"] - wind[1]) ** 2
        return float(np.sqrt(squared.where(rain[-1] >= 0.5).mean()))

    return error


@pytest.fixture
def slovak_folder(tmp_path, monkeypatch):
    """The published layout on a small grid: six frames each of training, validation and test.

    A 40 dBZ block at the two lowest levels moves east by a pixel per frame, near the south edge.
    Radar kb covers the west and kh the east; kh is down in each group's third frame.
    """
    shape = (16, 40, 48)
    monkeypatch.setattr(slovak, "SHAPE", shape)
    (tmp_path / "metadata").mkdir()
    (tmp_path / "radar_files").mkdir()
    rows = []
    for group, start in ((1, "2019-05-01"), (20, "2020-05-01"), (40, "2022-05-01")):
        for n, time in enumerate(pd.date_range(start, periods=6, freq="5min")):
            codes = np.full(shape, 64, "uint8")
            codes[:2, 5:17, 8 + n : 20 + n] = 144
            codes[15] = 0
            name = time.strftime("%Y%m%d%H%M")
            codes.tofile(tmp_path / "radar_files" / f"{name}.npy")
            up = {"kb": True, "sl": False, "mj": False, "kh": n != 2}
            row = {"datetime": name, "filename": f"{name}.h5", "seq_start": n < 2}
            rows.append(row | {"group": group, "score": 1.0 - n % 2} | up)
    pd.DataFrame(rows, 2 * np.arange(len(rows))).to_csv(tmp_path / "metadata" / "metadata.csv")
    for radar in slovak.RADARS:
        mask = np.zeros(shape, "uint8")
        mask[3, :, {"kb": slice(36), "kh": slice(30, 46)}.get(radar, slice(None))] = 1
        with h5py.File(tmp_path / "metadata" / f"mask_{radar}.h5", "w") as file:
            file["mask/data"] = mask
    return tmp_path
