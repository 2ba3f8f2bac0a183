import json
import re
import shutil

import h5py
import numpy as np
import pyproj
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from precip_common import InputError
from precip_common.cli.feed import Feed
from precip_common.datasets.archive import open_archive
from precip_common.fields import Grid, to_field
from precip_common.io import gridding, open_rain, write_netcdf
from precip_common.io.readers import identify, polar
from precip_common.settings import DataSettings

NOON = np.datetime64("2024-06-01T12:00")
ELEVATIONS = (0.5, 2.0, 4.0, 7.0)
RANGES = 250 + 500 * np.arange(80.0)
SMALL = {"levels": (500, 1500, 9000), "radius": 45_000}


def storm(elevation):
    """40 dBZ from 10 to 30 km in the north-east, no data in the south-west, and else no echo."""
    dbz = np.full((360, 80), -32.0)
    dbz[:90, 20:60], dbz[180:270] = 40, np.nan
    return dbz


@pytest.fixture
def write_volume(write_hdf5, tmp_path):
    def write(
        name,
        seconds=0,
        longitude=10.0,
        height=100.0,
        moments=("DBZH",),
        sweeps=ELEVATIONS,
        dbz=storm,
    ):
        start = (NOON + np.timedelta64(seconds, "s")).item().strftime("%H%M%S")
        nodes = {
            "/": {"Conventions": "ODIM_H5/V2_2"},
            "what": {"object": "PVOL", "date": "20240601", "time": "235959"},
            "where": {"lat": 50.0, "lon": longitude, "height": height},
        }
        for n, elevation in enumerate(sweeps, 1):
            nodes[f"dataset{n}/what"] = {"startdate": "20240601", "starttime": start}
            nodes[f"dataset{n}/where"] = {"elangle": elevation, "nbins": 80, "rscale": 500.0}
            values = dbz(elevation)
            for m, moment in enumerate(moments, 1):
                gain, offset = (0.5, -32) if moment == "DBZH" else (0.005, 0)
                raw = (values + 32) * 2 if moment == "DBZH" else np.where(values > -32, 190, 0)
                nodes[f"dataset{n}/data{m}/data"] = np.nan_to_num(raw, nan=255).astype("u1")
                coding = {"gain": gain, "offset": offset, "nodata": 255, "undetect": 0}
                nodes[f"dataset{n}/data{m}/what"] = {"quantity": moment, **coding}
        return write_hdf5(tmp_path / name, nodes)

    return write


def at(volume, east, north, z=500):
    return volume.sel(x=1000 * east, y=1000 * north, z=z, method="nearest").item()


def test_echo_no_echo_and_no_data_land_in_their_places(write_volume, tmp_path):
    opened = open_rain(write_volume("a.h5", 18, moments=("DBZH", "RHOHV")), **SMALL)
    assert (opened.dims, opened.shape) == (("time", "z", "y", "x"), (1, 3, 90, 90))
    assert opened["time"] == NOON
    assert opened["z"].attrs["reference_altitude"] == 100
    volume = opened.load()
    assert at(volume, 14, 14) == pytest.approx(40, abs=1e-3)
    assert at(volume, -14, 14) == at(volume, 14, -14) == at(volume, 25, 25) == -32
    assert np.isnan([at(volume, -14, -14), at(volume, 35, 35), at(volume, 14, 14, 9000)]).all()
    assert at(volume["rho_hv"], 14, 14) == pytest.approx(0.95)
    assert np.isnan(at(volume["rho_hv"], -14, 14))
    write_netcdf(volume, tmp_path / "volume.nc")
    xr.testing.assert_equal(open_rain(tmp_path / "volume.nc").load(), volume)


def test_the_two_passes_equal_barnes_weighting_gate_by_gate(write_volume):
    azimuths = np.radians(np.arange(360) + 0.5)[:, None]

    def position(elevation):
        ground, height = gridding.beam_position(RANGES, elevation)
        return np.broadcast_arrays(ground * np.sin(azimuths), ground * np.cos(azimuths), height)

    def wavy(elevation):
        x, y, z = position(elevation)
        return np.round(2 * (25 + 12 * np.sin(x / 2500) * np.cos(y / 4000) - z / 200)) / 2

    volume = open_rain(write_volume("a.h5", dbz=wavy), **SMALL).load()
    gates = np.hstack([np.reshape(position(e), (3, -1)) for e in ELEVATIONS])
    linear = np.concatenate([10 ** (wavy(e).ravel() / 10) for e in ELEVATIONS])
    for east, north in np.random.default_rng(0).integers(-25, 25, (30, 2)) + 0.5:
        ratio = np.linalg.norm(gates - np.c_[[1000 * east, 1000 * north, 500]], axis=0) / 1000
        plain = 10 * np.log10(np.average(linear, weights=np.exp(-4 * ratio**2) * (ratio <= 1)))
        assert at(volume, east, north) == pytest.approx(plain, abs=0.3)


def test_beams_bend_as_on_the_four_thirds_earth():
    ground, height = gridding.beam_position(np.array([100e3]), 0.5)
    assert (ground, height) == (pytest.approx(99_981, abs=2), pytest.approx(1461, abs=1))


def test_the_geometry_is_built_once_for_a_series(write_volume, tmp_path):
    for index, seconds in enumerate((602, 0, 297)):
        write_volume(f"{index}.h5", seconds)
    gridding._geometry.cache_clear()
    field = to_field(open_rain(tmp_path, **SMALL), quantity="dbz")
    assert (field.step, len(field.times)) == (300, 3)
    assert gridding._geometry.cache_info().misses == 1


def test_a_volume_split_by_moment_and_sweep_is_joined(write_volume, tmp_path):
    whole = [write_volume(f"whole{t}", t, moments=("DBZH", "RHOHV")) for t in (0, 300)]
    parts = [
        write_volume(f"{moment}{t}-{n}", t + 70 * n, moments=(moment,), sweeps=(elevation,))
        for t in (0, 300)
        for n, elevation in enumerate(ELEVATIONS)
        for moment in ("DBZH", "RHOHV")
    ]
    parts.append(shutil.copy(parts[0], tmp_path / "copy"))
    xr.testing.assert_allclose(open_rain(parts, **SMALL).load(), open_rain(whole, **SMALL).load())
    with pytest.raises(InputError, match="no reflectivity"):
        open_rain(parts[1])
    with pytest.raises(InputError, match="duplicate time"):
        open_rain([whole[0], write_volume("other", moments=("DBZH", "RHOHV"), sweeps=(1, 2))])


def test_several_radars_of_which_each_is_down_once(write_volume, tmp_path):
    for seconds in 0, 300, 900:
        write_volume(f"west{seconds}", seconds)
    for seconds in 50, 650, 950:
        write_volume(f"east{seconds}", seconds, longitude=11.0, height=600.0)
    volume = open_rain(tmp_path, levels=(1000, 1500), radius=45_000).load()
    assert_array_equal(volume["time"], NOON + np.arange(0, 20, 5).astype("m8[m]"))
    assert volume["z"].attrs["reference_altitude"] == 100
    proj = pyproj.Proj(volume["crs"].attrs["crs_wkt"])
    for longitude, expected in (10, [40, 40, np.nan, 40]), (11, [40, np.nan, 40, 40]):
        x, y = proj(*pyproj.Geod(ellps="WGS84").fwd(longitude, 50, 45, 20_000)[:2])
        assert_allclose(volume.sel(x=x, y=y, z=1000, method="nearest"), expected, atol=1e-3)


def test_training_reads_the_mosaic_that_prediction_does(write_volume, tmp_path):
    near = [
        write_volume(f"{moment}-{longitude}-{seconds}", seconds, longitude, moments=(moment,))
        for longitude, times in ((10.0, (0, 300, 600, 900)), (11.0, (20, 620, 920)))
        for seconds in times
        for moment in ("DBZH", "RHOHV")
    ]
    for seconds in 0, 300:
        write_volume(f"far-{seconds}", seconds, longitude=20.0)
    cut = write_volume("cut", 1200)
    cut.write_bytes(cut.read_bytes()[:-5000])
    archive = open_archive(DataSettings(str(tmp_path), radius=45_000, zr=(316, 1.5)), 2)
    assert list(archive.unreadable) == [cut]
    mosaic, lone = sorted(archive.splits["train"], key=lambda series: -series.grid.shape[1])
    assert lone.grid.shape == (90, 90)
    assert mosaic.files == sorted(str(path) for path in near if int(path.name.split("-")[2]) < 600)
    expected = to_field(open_rain(near, radius=45_000, zr=(316, 1.5)))
    assert_allclose(mosaic.read(), expected.values[:2], rtol=1e-3, atol=1e-6)


def write_cfradial(path, dbz, attrs=None, **more):
    pytest.importorskip("xradar")
    rays = np.roll(np.arange(360), 77)  # a scan starts anywhere
    values = np.concatenate([dbz(e)[rays] for e in ELEVATIONS])
    first = 360 * np.arange(4)
    attrs = {"units": "dBZ", "standard_name": "equivalent_reflectivity_factor"} | (attrs or {})
    variables = {
        "reflectivity_at_cor": (("time", "range"), values.astype("f4"), attrs),
        "azimuth": ("time", np.tile(rays + 0.5, 4)),
        "elevation": ("time", np.repeat(ELEVATIONS, 360)),
        "sweep_start_ray_index": ("sweep", first),
        "sweep_end_ray_index": ("sweep", first + 359),
        "sweep_number": ("sweep", np.arange(4)),
        "sweep_mode": ("sweep", np.array([b"azimuth_surveillance"] * 4)),
        "fixed_angle": ("sweep", list(ELEVATIONS)),
        **{"latitude": 50.0, "longitude": 10.0, "altitude": 100.0},
    }
    coords = {"time": NOON + np.arange(1440) * np.timedelta64(100, "ms"), "range": RANGES}
    xr.Dataset(variables | more, coords).to_netcdf(path, engine="h5netcdf")
    return path


def test_cfradial_through_xradar_equals_odim(write_volume, tmp_path):
    path = write_cfradial(tmp_path / "a.nc", lambda e: np.where(storm(e) > 0, 40, 9.97e36))
    odim = write_volume("a.h5", dbz=lambda e: np.nan_to_num(storm(e), nan=-32))
    xr.testing.assert_allclose(open_rain(path, **SMALL), open_rain(odim, **SMALL))


@pytest.mark.parametrize("telling", ["a floor", "undetect", "a sweep of velocities"])
def test_cfradial_gates_that_were_not_observed_are_not_dry(write_volume, tmp_path, telling):
    path, odim = tmp_path / "a.nc", write_volume("a.h5")
    if telling == "a floor":
        write_cfradial(path, storm)
    elif telling == "undetect":
        write_cfradial(path, lambda e: np.where(storm(e) == -32, -5, storm(e)), {"_Undetect": -5})
    else:
        velocity = ("time", "range"), np.ones((1440, 80), "f4")
        write_cfradial(path, lambda e: np.full((360, 80), 20 if e < 1 else np.nan), VEL=velocity)
        odim = write_volume("a.h5", sweeps=(0.5,), dbz=lambda e: np.full((360, 80), 20))
    xr.testing.assert_allclose(open_rain(path, **SMALL), open_rain(odim, **SMALL))


def test_truncated_conflicting_and_far_volumes_are_gaps(write_volume, tmp_path):
    for seconds in 0, 300, 600, 900:
        write_volume(f"{seconds}.h5", seconds)
    path = write_volume("cut.h5", 1200)
    path.write_bytes(path.read_bytes()[:-5000])
    write_volume("rival.h5", 300, sweeps=(1, 2))
    write_volume("far.h5", 900, longitude=100.0)
    opened = open_rain(tmp_path, **SMALL)
    assert_array_equal(opened["time"], NOON + np.array([0, 10, 15], "m8[m]"))
    assert opened.shape[2:] == (90, 90)
    for words in r"cut\.h5.*truncated", r"rival\.h5 have the duplicate", r"far\.h5: Its radar":
        assert re.search(words, opened.attrs["skipped_files"])


def edited(path, attrs):
    with h5py.File(path, "a") as file:
        for name, values in attrs.items():
            file.require_group(name).attrs.update(values)
    return path


def test_a_volume_that_fails_as_it_is_read_costs_only_its_radar(write_volume, tmp_path):
    for seconds in 0, 300:
        write_volume(f"west{seconds}", seconds), write_volume(f"east{seconds}", seconds, 11.0)
    with h5py.File(tmp_path / "west0", "a") as file:
        del file["dataset2/data1/data"]
    field = to_field(open_rain(tmp_path, **SMALL))
    assert "west0" in field.attrs["skipped_files"]
    assert_array_equal(np.isnan(field.values[:, 0, :, :60]).all((1, 2)), [True, False])
    assert_array_equal(field.values[0, ..., -60:], field.values[1, ..., -60:])


def test_a_feeds_mosaic_keeps_its_grid_when_a_radar_is_down(write_volume, tmp_path, monkeypatch):
    monkeypatch.setenv("PRECIP_CACHE", str(tmp_path / ".cache"))
    west, east = write_volume("west"), write_volume("east", longitude=11.0, height=50.0)
    whole = open_rain(tmp_path, **SMALL)
    assert open_rain(west, **SMALL).shape[2:] == (90, 90)  # a choice of files is no feed
    east.unlink()
    down = open_rain(tmp_path, **SMALL)
    assert Grid.of(down).key == Grid.of(whole).key and down["z"].attrs == whole["z"].attrs
    assert "longitude 11.00 is down" in down.attrs["radar_faults"]
    assert "radar_faults" not in whole.attrs
    edited(west, {f"dataset{n}/what": {"startdate": "20240701"} for n in range(1, 5)})
    assert open_rain(tmp_path, **SMALL).shape[2:] == (90, 90)  # a month later


@pytest.mark.parametrize("layout", ["{radar}_{stamp}.h5", "{radar}/{stamp}.h5"])
def test_so_does_that_of_a_glob_a_list_and_a_watched_folder(write_volume, tmp_path, layout):
    def scan(radar, minutes):
        name = layout.format(radar=radar, stamp=202406011200 + minutes)
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return write_volume(name, 60 * minutes, longitude={"west": 10.0, "east": 11.0}[radar])

    def watched(*files):
        return Grid.of(feed.take(list(files), None)[-1].rain).key

    (tmp_path / "notes.nc").write_text("of another kind")
    feed, first = Feed(2, SMALL, tmp_path), [scan("west", 0), scan("east", 0)]
    key = Grid.of(open_rain(first, **SMALL)).key
    assert watched(*first) == key
    for minutes in 5, 10, 15:
        latest = scan("west", minutes)
        assert watched(latest) == key
    for source in [tmp_path / "**/*1215.h5"] + [latest] * ("/" not in layout):
        down = open_rain(source, **SMALL)
        assert Grid.of(down).key == key and "11.00 is down" in down.attrs["radar_faults"]
    scan("east", 15)  # it is back, so leaving it out is a choice
    assert (
        open_rain(tmp_path / "**" / layout.format(radar="west", stamp="*"), **SMALL).shape[3] == 90
    )


def test_sweeps_join_their_cycle_though_the_upper_elevations_vary(write_volume):
    cycles = [(8, 3.6, 1.6, 0.4), (6, 2.6, 1.6, 0.4), (9, 4.5, 1.6, 0.4), (8, 3.6, 1.6, 0.4)]
    files = [
        write_volume(f"{cycle}-{n}", 300 * cycle + 65 * n, sweeps=(elevation,))
        for cycle, elevations in enumerate(cycles)
        for n, elevation in enumerate(elevations)
    ]
    assert_array_equal(open_rain(files[:8], **SMALL)["time"], NOON + np.array([0, 5], "m8[m]"))
    rolling = open_rain(files[2:-3], **SMALL)  # the first is partly deleted, the last arriving
    assert_array_equal(rolling["time"], NOON + np.array([5, 10], "m8[m]"))
    assert_array_equal(rolling[0], open_rain(files[4:8], **SMALL)[0])
    assert "3-0: Its volume lacks" in rolling.attrs["skipped_files"]


@pytest.mark.parametrize(
    ("change", "note"),
    [({"what": {"quantity": "VRADH"}}, ""), ({"how": {"malfunc": "True"}}, "2 sweep(s)")],
)
def test_tilts_without_sound_reflectivity_are_left_out(write_volume, change, note):
    ((group, attrs),) = change.items()
    below = "data1/what" if group == "what" else group
    path = edited(write_volume("a.h5"), {f"dataset{n}/{below}": attrs for n in (1, 4)})
    opened = open_rain(path, **SMALL)
    assert_array_equal(opened, open_rain(write_volume("b.h5", sweeps=ELEVATIONS[1:3]), **SMALL))
    assert note in opened.attrs.get("radar_faults", "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"how": {"malfunc": "True"}}, "malfunction"),
        ({"where": {"lat": 0.0, "lon": 0.0}}, "position"),
        ({"what": {"object": "ELEV"}}, "vertical sections"),
        ({"scan0": {}}, "GAMIC"),
    ],
)
def test_sound_volumes_that_cannot_be_used_say_what_they_are(write_volume, change, message):
    with pytest.raises(InputError, match=message) as refusal:
        open_rain(edited(write_volume("a.h5"), change))
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize("prefix", ["odim", "cfradial", "iris", "rainbow"])
def test_real_sweeps_agree_with_other_readers(real_data, prefix):
    if prefix != "odim":
        pytest.importorskip("xradar")
    listed = json.loads((real_data / "polar" / "expected.json").read_text())["files"]
    for name in filter(lambda name: name.startswith(prefix), listed):
        path, expected = real_data / "polar" / name, listed[name]["xradar"]
        scan = polar.describe(path, identify(path))
        sweeps = polar.read_sweeps(scan)
        site = [expected[key] for key in ("latitude", "longitude", "altitude_m")]
        assert_allclose(scan.site, site, atol=1e-4)
        first_ray = np.datetime64(expected["first_ray_time"].rstrip("Z"))
        assert abs(scan.start - first_ray) <= np.timedelta64(1, "s")
        assert [len(sweep.azimuths) for sweep in sweeps] == expected["rays"]
        assert_allclose([sweep.gate_length for sweep in sweeps], expected["gate_length_m"])
        assert ("rho_hv" in scan.moments) == ("RHOHV" in expected["moments"])
        if prefix == "cfradial":  # xradar leaves its fill values in
            expected |= listed[name]["pyart"]
        if expected["reflectivity_name"]:
            dbz = np.concatenate([sweep.moments["dbz"].ravel() for sweep in sweeps])
            assert np.nanmax(dbz) == pytest.approx(expected["max_dbz"])
            assert (dbz > 20.001).sum() <= expected["gates_over_20_dbz"] <= (dbz >= 20).sum()


def test_a_real_nexrad_volume_agrees_with_py_arts_grid(real_data, tmp_path):
    pytest.importorskip("xradar")
    (path,) = (real_data / "polar" / "nexrad").iterdir()
    later = bytearray(path.read_bytes())
    later[16:20] = (int.from_bytes(later[16:20]) + 300_000).to_bytes(4)  # milliseconds of the day
    (tmp_path / "later").write_bytes(later)
    ours = open_rain([shutil.copy(path, tmp_path / "first"), tmp_path / "later"], radius=128_000)
    assert ours["time"][1] - ours["time"][0] == np.timedelta64(5, "m")
    ours = ours[:1].load()
    theirs = open_rain(real_data / "volumes" / "nexrad_klbb_20160601.nc").sortby("y", False).load()
    assert (ours["time"] == theirs["time"]).all()
    assert (np.isnan(ours.values) != np.isnan(theirs.values)).mean() < 0.02
    for a, b in (ours.values, theirs.values), (ours["rho_hv"].values, theirs["rho_hv"].values):
        both = (a > -32) & (b > -32)
        assert np.corrcoef(a[both], b[both])[0, 1] > 0.95


def test_a_real_mosaic_agrees_with_py_arts_grid(real_data):
    theirs = to_field(open_rain(real_data / "volumes" / "czsk_20110815.nc")[:1], quantity="dbz")
    folder = real_data / "polar" / "odim"
    files = [folder / "SK_*", folder / "T_*", min((folder / "czbrd_series").iterdir())]
    ours = open_rain(files, grid=theirs.grid).values
    both = (ours > -32) & (theirs.values > -32)
    assert np.corrcoef(ours[both], theirs.values[both])[0, 1] > 0.95


def test_a_real_series_has_a_regular_time_axis(real_data):
    times = open_rain(real_data / "polar" / "odim" / "czbrd_series")["time"]
    assert_array_equal(
        times, np.datetime64("2011-08-15T00:00") + np.arange(0, 50, 5).astype("m8[m]")
    )
