import bz2
import gzip
import pickle
import shutil

import h5netcdf
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from precip_common import InputError
from precip_common.fields import recent
from precip_common.io import list_files, open_rain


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


def test_only_the_frames_in_use_are_read(rain, folder):
    opened = open_rain(folder)
    (folder / "9.NC").unlink()
    assert_array_equal(recent(opened, 3).values, rain[1:])
    with pytest.raises(InputError, match=r"9\.NC"):
        opened.load()


def test_a_file_replaced_after_opening_is_not_read_under_its_old_time(rain, save):
    opened = open_rain(save(rain[:2]))
    save(rain[1:])
    with pytest.raises(InputError, match="changed since"):
        opened.load()


@pytest.mark.parametrize("damage", ["empty", "truncated", "foreign", "no rain", "cut gzip"])
def test_a_bad_file_among_good_ones_is_named(folder, damage):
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
    with pytest.raises(InputError, match=r"7\.NC"):
        open_rain(folder)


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
        {"time": 2, "z": 1000, "y": 9000, "x": 9000},
    ],
)
def test_a_small_file_that_declares_a_vast_grid_is_refused(tmp_path, sizes):
    with pytest.raises(InputError, match=r"vast\.nc.*the limit is"):
        open_rain(declare(tmp_path / "vast.nc", **sizes))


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
