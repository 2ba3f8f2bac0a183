import bz2
import gzip
import pickle
import shutil

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from precip_common import InputError
from precip_common.datasets.archive import open_archive
from precip_common.fields import limits, recent, to_field
from precip_common.io import list_files, open_rain
from precip_common.settings import DataSettings


@pytest.fixture
def folder(rain, save, tmp_path):
    """One frame a file, named against the order of time."""
    for index in range(4):
        save(rain[index], f"{9 - index}.NC")
    return tmp_path


def test_a_folder_a_glob_and_a_list_are_sorted_by_time(rain, folder):
    for source in folder, str(folder / "*.NC"), [folder / "[67]*", folder / "9.NC", folder]:
        xr.testing.assert_equal(open_rain(source), rain)


def test_companions_and_partial_files_are_passed_over(rain, folder):
    for name in "README", "notes.TXT", "look.png", "loop.gif", ".a.partial.nc", "5.nc.part":
        (folder / name).write_text("not radar")
    (folder / "day [2]").mkdir()
    shutil.move(folder / "6.NC", folder / "day [2]")
    (folder / "day [2]" / "loop").symlink_to(folder / "day [2]")
    assert [path.name for path in list_files(folder)] == ["7.NC", "8.NC", "9.NC", "6.NC"]
    assert len(list_files(folder / "day [2]")) == 1


@pytest.mark.parametrize("packer", [gzip, bz2])
def test_compressed_files(rain, folder, packer):
    (folder / "9.NC").write_bytes(packer.compress((folder / "9.NC").read_bytes()))
    xr.testing.assert_equal(open_rain(folder), rain)


def test_files_may_differ_in_layout_and_units(rain, save, tmp_path):
    rain = rain.round().sortby("y")
    save(rain[:2], "a.nc")
    other = (rain[1:] * 24).assign_attrs(units="mm/day").sortby("y", ascending=False)
    save(other.transpose("x", "y", "time").rename(time="Time"), "b.nc")
    xr.testing.assert_allclose(open_rain(tmp_path), rain)


@pytest.mark.parametrize("flip", [1, -1])
def test_selections_equal_those_of_the_whole(rain, save, tmp_path, flip):
    rain = rain[:, ::flip, ::flip]
    save(rain[::2], "a.nc"), save(rain[1::2], "b.nc")
    opened = pickle.loads(pickle.dumps(open_rain(tmp_path).copy()))  # as a worker process gets it
    for key in (
        np.s_[-1],
        np.s_[::-2, 1:5, ::3],
        np.s_[[3, 0, 0], 2, [5, 1]],
        np.s_[:0],
        np.s_[1, 2, 3],
    ):
        assert_array_equal(opened[key].values, rain[key].values, strict=True)
    opened[0] = 1
    assert (opened[0] == 1).all()


def test_only_the_frames_in_use_are_read(rain, folder, caplog):
    opened = open_rain(folder)
    (folder / "9.NC").unlink()
    field = recent(opened, 3)
    assert_array_equal(field.values, rain[1:])
    assert not field.attrs and not caplog.text


def test_a_file_replaced_after_opening_is_not_read_under_its_old_time(rain, save):
    opened = open_rain(save(rain[:2]))
    save(rain[1:])
    with pytest.raises(InputError, match="changed since"):
        opened.load()


@pytest.mark.parametrize("damage", ["empty", "truncated", "foreign", "no rain", "cut gzip"])
def test_a_bad_file_among_good_ones_is_a_reported_gap(rain, folder, damage, caplog):
    good = (folder / "7.NC").read_bytes()
    table = xr.Dataset({"height": ("station", [1.0, 2])})
    content = {
        "empty": b"",
        "truncated": good[: len(good) // 2],
        "foreign": b"<html>404 Not Found</html>",
        "no rain": bytes(table.to_netcdf(engine="scipy")),
        "cut gzip": gzip.compress(good)[:-200],
    }
    (folder / "7.NC").write_bytes(content[damage])
    field = recent(open_rain(folder), 4)
    assert_array_equal(field.values, rain.where(rain["time"] != rain["time"][2]))
    assert "7.NC" in field.attrs["skipped_files"] and "7.NC" in caplog.text
    with pytest.raises(InputError, match=r"7\.NC"):
        open_rain(folder / "7.NC")


def with_a_damaged_chunk(frame, path):
    frame.to_netcdf(path, engine="h5netcdf", encoding={"precip_rate": {"zlib": True}})
    with h5py.File(path, "a") as file:
        file["precip_rate"].id.write_direct_chunk((0, 0), b"half written")


def test_damage_that_shows_as_values_are_read_is_a_reported_gap(rain, folder, caplog):
    with_a_damaged_chunk(rain[1], folder / "8.NC")
    opened = open_rain(folder)
    assert not caplog.text
    field = recent(opened[1:], 3)
    assert np.isnan(field.values[0]).all()
    assert_array_equal(field.values[1:], rain[2:])
    assert "8.NC" in field.attrs["skipped_files"] and "8.NC" in caplog.text
    opened.to_netcdf(folder / "plain.nc", engine="h5netcdf")  # its notes do not hinder xarray


def test_a_half_written_latest_file_moves_the_start_back(rain, folder):
    with_a_damaged_chunk(rain[3], folder / "6.NC")
    opened = open_rain(folder)
    xr.testing.assert_equal(opened, rain[:3])
    assert "6.NC" in opened.attrs["skipped_files"]


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.parametrize(
    "change", [lambda frame: frame[1:], lambda frame: frame.assign_attrs(units="dBZ")]
)
def test_a_frame_of_another_product_is_left_out(rain, folder, save, index, change):
    save(change(rain[index]), f"{9 - index}.NC")
    opened = open_rain(folder)
    xr.testing.assert_equal(opened, rain.drop_isel(time=index))
    assert f"{9 - index}.NC: It differs" in opened.attrs["skipped_files"]


def test_a_feed_follows_a_lasting_change_of_grid(make_rain, save, tmp_path):
    for index, frame in enumerate(make_rain(12)):
        save(frame[int(index >= 8) :], f"{index}.nc")
    assert open_rain(tmp_path).shape == (4, 6, 9)


def test_two_products_side_by_side_are_refused(rain, folder, save):
    for index in range(3):
        save(rain[index].assign_attrs(units="dBZ"), f"z{index}.nc")
    with pytest.raises(InputError, match="one product"):
        open_rain(folder)


def test_a_conflicting_duplicate_is_a_gap_and_a_damaged_one_is_not(rain, folder, save):
    save(rain[1] + 1, "again.nc")
    with_a_damaged_chunk(rain[0], folder / "0.NC")
    opened = open_rain(folder)
    xr.testing.assert_equal(opened, rain[[0, 2, 3]])
    assert "again.nc have the duplicate time" in opened.attrs["skipped_files"]


def test_a_forecast_is_never_taken_for_observations(rain, folder, save):
    start = rain["time"].values[-1]
    ahead = rain.assign_coords(time=rain["time"] + np.timedelta64(20, "m"))
    path = save(ahead.assign_coords(forecast_reference_time=start), "forecast.nc")
    opened = open_rain(folder)
    xr.testing.assert_equal(opened, rain)
    assert "forecast from 2024-06-01T12:15" in opened.attrs["skipped_files"]
    assert to_field(open_rain(path)).reference_time == start
    with pytest.raises(InputError, match="itself a forecast"):
        recent(open_rain(path), 4)
    assert list(open_archive(DataSettings(str(folder)), 1).unreadable) == [path]


@pytest.mark.parametrize(
    ("start", "name"),
    [
        (b"PAHM44 LFPW\r\r\nBUFR", "BUFR"),
        (b"SDUS54 KOUN 202016", "Level III"),
        (b'<product version="5.34">', "Rainbow product"),
        (b"\x1b\0" + bytes(10) + b"\x1a\0" + bytes(10) + b"\x20\0", "IRIS product"),
        (bytes(257) + b"ustar", "tar archive"),
    ],
)
def test_formats_that_are_not_read_are_named_and_not_called_damaged(tmp_path, start, name):
    (tmp_path / "file").write_bytes(start)
    with pytest.raises(InputError, match=name) as refusal:
        open_rain(tmp_path)
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rain: rain + 1, "duplicate time"),
        (lambda rain: rain[:, 1:], "grid"),
        (lambda rain: rain.assign_coords(x=rain["x"] + 5000), "place"),
        (lambda rain: rain.assign_attrs(units="dBZ"), "quantity"),
        (lambda rain: rain.expand_dims(z=[500, 1000]), "levels"),
    ],
)
def test_files_that_disagree_are_both_named(rain, save, change, message):
    with pytest.raises(InputError, match=rf"a\.nc and .*b\.nc.*{message}"):
        open_rain([save(rain, "a.nc"), save(change(rain), "b.nc")])


@pytest.mark.parametrize("source", ["absent.nc", "*.h5", "."])
def test_nothing_to_open(tmp_path, source):
    with pytest.raises(InputError, match="Check the path"):
        open_rain(tmp_path / source)


def declare(path, **sizes):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = sizes
        for name, size in sizes.items():
            axis = file.create_variable(name, (name,), "f8", chunks=(min(size, 1000),))
            axis.attrs["units"] = "minutes since 2024-06-01" if name == "time" else "km"
            if size <= 10_000:
                axis[:] = np.arange(size)
        rain = file.create_variable(
            "rain", tuple(sizes), "f4", chunks=(1,) * (len(sizes) - 1) + (9,)
        )
        rain.attrs["units"] = "mm/h"
    return path


@pytest.mark.parametrize(
    "sizes",
    [
        {"time": 2, "y": 200_000, "x": 200_000},
        {"time": 2, "y": 10**11, "x": 9},
        {"time": 10**11, "y": 9, "x": 9},
        {"time": 9 * 10**6, "y": 9, "x": 9},
        {"time": 2, "z": 1000, "y": 9000, "x": 9000},
    ],
)
def test_a_small_file_that_declares_a_vast_grid_is_refused(tmp_path, sizes):
    with pytest.raises(InputError, match=r"vast\.nc.*the limit is"):
        open_rain(declare(tmp_path / "vast.nc", **sizes))


def test_what_would_not_fit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="too many to work on"):
        to_field(open_rain(declare(tmp_path / "a.nc", time=8, y=9900, x=9900)))
    monkeypatch.setattr(limits, "_room", lambda: 2e9)
    with pytest.raises(InputError, match=r"need 3\.1 GB of memory"):
        to_field(open_rain(declare(tmp_path / "b.nc", time=8, y=7000, x=7000)))
    with pytest.raises(InputError, match=r"need 3\.9 GB of memory"):  # with a forecast's own maps
        recent(open_rain(tmp_path / "b.nc"), 2)


def test_a_continental_archive_opens_but_is_not_loaded_whole(tmp_path):
    archive = open_rain(declare(tmp_path / "year.nc", time=9000, y=3500, x=7000))
    assert archive[5000, :3, :3].values.shape == (3, 3)
    with pytest.raises(InputError, match="Select fewer times"):
        archive.load()


@pytest.mark.parametrize(
    "options", [{"time_step": -5}, {"pixel_size": np.nan}, {"zr": (200,)}, {"units": "K"}]
)
def test_bad_options_are_refused(folder, options):
    with pytest.raises(InputError, match=next(iter(options))):
        open_rain(folder, **options)
