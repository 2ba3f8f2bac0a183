import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import fadiff_jax
from precip_common import cli, open_rain, products, write_netcdf
from precip_common.cli import parsers
from precip_common.plots import maps
from precip_common.plots.colours import scale_of

pytestmark = pytest.mark.usefixtures("inputs")


def test_a_nowcast_writes_its_warnings_places_and_pictures(precip, caplog, monkeypatch):
    monkeypatch.setattr("precip_common.io.netcdf._BATCH", 5 * 60 * 80)  # five leads at a time
    asked = "--totals 10 20 --within 3 --percentiles 10 50 --thresholds 12"
    printed = precip(f"nowcast rain.nc --steps 25 --output out/f.nc --places towns.csv {asked}")
    endings = "nc summary.nc png gif html places.csv warnings.csv"
    assert {path.name for path in Path("out").iterdir()} == {f"f.{e}" for e in endings.split()}
    forecast, summary = xr.load_dataset("out/f.nc"), xr.load_dataset("out/f.summary.nc")
    hours = forecast["precip_rate"][:, :24].coarsen(time=12).mean()
    chance = summary["total_probability"]
    assert chance.dims == ("total", "hour", "y", "x") and 0 < chance[0, 1].mean() < 1
    np.testing.assert_array_equal(chance[1, :, 4:], (hours >= 20).mean("member")[:, 4:])
    np.testing.assert_array_equal(summary["precip_rate"], forecast["best_estimate"])
    in_python = products.summarise(forecast, [12], totals=[10, 20], within=3, percentiles=[10, 50])
    for name in set(in_python) - {"crs"}:
        np.testing.assert_array_equal(summary[name], in_python[name], name)

    places = pd.read_csv("out/f.places.csv")
    assert list(places) == ["place", "member", "time", "precip_rate"]
    assert list(places["place"].unique()) == ["Wet", "'=1+1", "<b>Dry</b>", "Far"]
    assert places["time"][0] == "2024-06-01T12:05:00Z"
    series = places["precip_rate"].to_numpy().reshape(4, 4, 25)
    np.testing.assert_array_equal(series[1], forecast["precip_rate"][..., 40, 45])
    assert np.isnan(series[3]).all() and "Far" in caplog.text
    assert forecast.attrs["places_outside"] == summary.attrs["places_outside"] == "Far"
    warnings = pd.read_csv("out/f.warnings.csv")
    assert list(warnings["probability"][:2]) == [0.75, 0.25] == list(chance[:, 0, 40, 30])
    assert "10 mm" in printed and "Wet" in printed

    with Image.open("out/f.gif") as movie:
        assert movie.n_frames == 3 + 25
    with Image.open("out/f.png") as sheet:  # the band is in the north, though its rows come last
        pixels = np.asarray(sheet)[:450, :560]
    scale = scale_of("mm h-1")
    band = np.argwhere((pixels == scale.palette[scale.code(np.array([10]))][0, :3]).all(-1))
    assert len(band) > 20_000 and np.median(band[:, 0]) < 110 + 405 / 2


def test_members_are_let_go_as_they_pass(precip, monkeypatch):
    kind, alive = fadiff_jax.SYSTEM.predictor(), []
    forecast = kind.forecast

    def watched(self, *args, **options):
        def members():
            for member in result.members:
                assert sum(ref() is not None for ref in alive) <= 1
                alive.append(weakref.ref(member))
                yield member

        result = forecast(self, *args, **options)
        return type(result)(**vars(result) | {"members": members()})

    monkeypatch.setattr(kind, "forecast", watched)
    precip("nowcast rain.nc --steps 1 --members 6 --totals 1 --places towns.csv")
    assert len(alive) == 6


@pytest.mark.parametrize("case", ["south first", "north first", "a region as GeoTIFF"])
def test_a_forecast_in_bands_gives_the_same_files(
    precip, radar, degrees, in_bands, monkeypatch, case
):
    monkeypatch.setattr("precip_common.plots.scene.SIDE", 30)  # so that the pictures are thinned
    monkeypatch.setattr("precip_common.cli.predict.SCORED", 3000)
    monkeypatch.setattr(maps, "draw_animation", lambda _, path: path.touch())
    monkeypatch.setattr(maps, "draw_sheet", lambda _, path: path.touch())  # the page has the same
    rain = radar([-1, 0, 1, 2])
    rain.values *= np.random.default_rng(0).gamma(1, 2, rain.shape)
    write_netcdf(rain[:, :: -1 if case == "north first" else 1], "rain.nc")
    corners = ", ".join("{} {}".format(*degrees(*at)) for at in ((20, 25), (45, 30), (25, 55)) * 2)
    Path("areas.csv").write_text(f'name,wkt\nValley,"POLYGON(({corners.rsplit(",", 2)[0]}))"')
    line = "nowcast rain.nc --at 2024-06-01T12:00 --steps 2 --members 3 --places areas.csv"
    line, name = f"{line} --totals 1 --percentiles 50", "f.nc"
    if "GeoTIFF" in case:
        pytest.importorskip("rasterio")
        line += " --region {} {} {} {}".format(*degrees(15.5, 20.5), *degrees(50.5, 45.5))
        name = "f.tif"
    printed = precip(f"{line} --output whole/{name}")
    in_bands(5, 16, 17, 48)
    assert precip(f"{line} --output bands/{name}") == printed.replace("whole/f", "bands/f")
    for whole in Path("whole").iterdir():
        bands = "bands" / Path(whole.name)
        if whole.suffix in (".nc", ".tif"):
            read = xr.load_dataset if whole.suffix == ".nc" else open_rain
            xr.testing.assert_identical(read(bands), read(whole))
        else:
            assert bands.read_text() == whole.read_text(), whole.name


def test_a_region_is_the_whole_forecast_cut_and_rain_moves_in(precip, degrees, radar, monkeypatch):
    write_netcdf(radar([-1, 0], width=300), "wide.nc")
    kind, widths = fadiff_jax.SYSTEM.predictor(), []
    monkeypatch.setattr(kind, "check_range", lambda _, f: widths.append(f.grid.shape[1]) or {})
    box = " ".join(map(str, [*degrees(41.5, 35.5), *degrees(50.5, 55.5)]))
    precip(f"nowcast wide.nc --steps 4 --members 2 --region {box}")
    part = xr.load_dataset("forecast.nc")["precip_rate"]
    assert part.shape == (2, 4, 21, 10) and part["x"][0] == 2601500 and part["y"][0] == 1205500
    np.testing.assert_array_equal(part[1, -1], radar([4])[0].sel(x=part["x"], y=part["y"]))
    assert part.max() == 10 and widths[0] < 150


def test_gdal_places_the_geotiff(precip, degrees):
    rasterio = pytest.importorskip("rasterio")
    from rasterio.warp import transform

    precip("nowcast rain.nc --steps 2 --members 2 --output f.tif")
    with rasterio.open("f.tif") as raster:
        assert (
            raster.driver == "GTiff" and raster.descriptions[2] == "2024-06-01T12:05:00Z member 1"
        )
        points = np.transpose([degrees(41.5, 49.5), degrees(41.5, 50.5), degrees(5, 3.5)])
        found = list(raster.sample(zip(*transform("EPSG:4326", raster.crs, *points), strict=True)))
    np.testing.assert_array_equal(found[:2], [[0, 5, 0, 10], [0, 0, 0, 0]])
    assert np.isnan(found[2]).all()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--output f.grib", "GeoTIFF"),
        ("--output rain.nc", "one of the inputs"),
        ("f.summary.nc --output f.nc", "one of the inputs"),
        ("--places f.places.csv --output f.nc", "the file of places"),
        ("--output run/report.nc", "training run"),
        ("--workdir weights.nc --output weights.nc", "the weights"),
        ("--region 8 47 7 48", "west, south, east, north"),
        ("--region 47 7 48 8", "outside the grid"),
        ("--within 5", "--totals"),
        ("--percentiles 101", "100"),
        ("--totals nan", "totals"),
        ("--places absent.csv", "absent.csv"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(precip, snapshot, flags, words):
    Path("run").mkdir()
    for name in ("run/run.json", "run/report.html", "weights.nc"):
        Path(name).write_text("precious")
    shutil.copy("rain.nc", "f.summary.nc")
    shutil.copy("towns.csv", "f.places.csv")
    before = snapshot()
    assert words in precip(f"nowcast rain.nc {flags}", status=2)
    assert snapshot() == before


def test_outputs_change_together_or_not_at_all(precip, snapshot, monkeypatch):
    precip("nowcast rain.nc --steps 1 --places towns.csv")
    before = snapshot()

    def full_disk(scene, path):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(maps, "draw_animation", full_disk)
        assert "enough space" in precip("nowcast rain.nc --steps 2", status=2)
    assert snapshot() == before
    precip("nowcast rain.nc --steps 2 --members 1")
    assert xr.load_dataset("forecast.summary.nc").sizes["time"] == 2
    assert not Path("forecast.places.csv").exists()


def test_each_command_has_its_own_help(precip, capsys):
    for name, command in parsers.COMMANDS.items():
        with pytest.raises(SystemExit):
            cli.precip([name, "--help"])
        text = capsys.readouterr().out
        assert command.example in text and "--coordinator" not in text
        assert ("--terrain" in text) == (name == "downscale")
        cli.parse_command(command.example.split()[1:])


def test_score_sets_files_side_by_side(precip, radar, degrees):
    write_netcdf(radar(range(-2, 3)), "seen.nc")
    write_netcdf(
        radar([0, 0, 0, 0]).assign_coords(time=radar([1, 2, 3, 4]).time)[:, ::-1], "still.nc"
    )
    box = " ".join(map(str, [*degrees(0.5, 30.5), *degrees(59.5, 49.5)]))
    precip(f"nowcast rain.nc --steps 3 --members 3 --output ours/f.nc --region {box}")
    precip("score ours still.nc --observed seen.nc")
    scores = json.loads(Path("report/scores.json").read_text())["scores"]
    assert list(scores) == ["f", "still", "persistence"] and Path("report/report.html").exists()
    assert scores["f"]["pooled"]["mae"] == 0 and scores["f"]["members"] == 3
    assert scores["still"]["per_lead"]["mae"] == scores["persistence"]["per_lead"]["mae"]
    assert scores["still"]["per_lead"]["csi"][1][0] == pytest.approx(28 / 32)
    assert "No forecast time was observed" in precip("score ours --observed rain.nc", status=2)
    write_netcdf(radar([1]).assign_coords(x=lambda a: a.x.copy(data=a.x + 400)), "shifted.nc")
    assert "different grids" in precip("score ours --observed shifted.nc", status=2)
