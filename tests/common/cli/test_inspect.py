import numpy as np
import pytest
from PIL import Image

from precip_common import InputError
from precip_common.cli import inspect as inspection
from precip_common.cli.inspect import inspect
from precip_common.datasets.archive import open_archive
from precip_common.fields import Grid
from precip_common.io import write_netcdf
from precip_common.settings import DataSettings


@pytest.fixture
def folder(tmp_path):
    """Three days of rain on a quarter of the observed half; the first has faults."""
    (tmp_path / "radar").mkdir()
    for day in 1, 2, 3:
        values = np.zeros((8, 8, 12), "f4")
        values[:, :4], values[:, 4] = np.nan, np.arange(1, 9)[:, None] / 12
        minutes = 5 * np.arange(8)
        if day == 1:
            minutes[4:] += 10
            values[1], values[7] = np.nan, values[6]
        times = np.datetime64(f"2024-06-0{day}T12:00") + minutes.astype("timedelta64[m]")
        rain = Grid.local((8, 12), 500).label(values, {"time": times}, {"units": "mm/5min"})
        write_netcdf(rain, tmp_path / "radar" / f"{day}.nc")
    return tmp_path / "radar"


def test_it_says_what_was_understood(folder, tmp_path):
    (folder / "broken.nc").write_bytes(b"")
    text = inspect(folder, DataSettings(), tmp_path / "look.png", frames=4)
    for line in (
        "24 frames, 2024-06-01T12:00:00 to 2024-06-03T12:35:00 UTC, every 5 min",
        "frames absent: 2 after 2024-06-01T12:15:00",
        "mm h-1, from mm/5min",
        "8 x 12 cells of 500 x 500 m",
        "47.9% of the grid",
        "25.0% of it has 0.5 mm/h or more; peak 8.0",
        "all missing 2024-06-01T12:05:00",
        "frozen      2024-06-01T12:45:00",
        "broken.nc: The file is empty",
    ):
        assert line in text
    for split, runs in open_archive(DataSettings(path=str(folder)), 4).splits.items():
        assert f"{split:12}{sum(map(len, runs))} frames on {str(runs[0].times[0])[:10]}" in text
    with Image.open(tmp_path / "look.png") as picture:
        assert len(picture.convert("RGB").getcolors(10**6)) > 10


def test_a_large_archive_is_sampled(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MAX_FRAMES", 6)
    text = inspect(folder, DataSettings(), tmp_path / "look.png")
    assert "in 6 sampled frames" in text
    assert "test        8 frames on 2024-06-03" in text


def test_each_product_is_described_even_if_too_short_to_train_on(tmp_path):
    leading = {"member": [0, 1], "time": [np.datetime64("2024-06-01")], "z": [500, 1000]}
    for size in 4, 6:
        values = np.full((2, 1, 2, size, size), 23.0103)
        volume = Grid.local((size, size), 1000).label(values, leading, {"units": "dBZ"})
        write_netcdf(volume, tmp_path / f"{size}.nc")
    text = inspect(tmp_path, DataSettings(), tmp_path / "look.png")
    for words in "4 x 4 cells", "6 x 6 cells", "500 to 1000 m", "peak 1.0", "not enough to train":
        assert words in text


def test_nothing_readable_is_refused(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text("no radar")
    with pytest.raises(InputError, match="known formats"):
        inspect(tmp_path, DataSettings(), tmp_path / "look.png")
    assert not (tmp_path / "look.png").exists()
