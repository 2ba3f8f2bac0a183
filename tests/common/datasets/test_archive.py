import tracemalloc

import numpy as np
import pytest
import xarray as xr

from precip_common import InputError, write_netcdf
from precip_common.datasets import store
from precip_common.datasets.archive import open_archive
from precip_common.datasets.synthetic import storm
from precip_common.settings import DataSettings, EvaluationSettings


def write(folder, name, rain):
    write_netcdf(rain.assign_attrs(u=None, v=None), folder / f"{name}.nc")


def archive(folder, frames=4, **settings):
    return open_archive(DataSettings(str(folder), **settings), frames)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Five days. Day 1 has a gap, day 2 a missing frame, day 0 two files; one file is cut short."""
    folder = tmp_path_factory.mktemp("archive")
    days = [storm(day, 12, (40, 56)) for day in range(5)]
    days[1] = days[1].drop_isel(time=[5, 6])
    days[2][6] = np.nan
    write(folder, "a-later", days[0][6:])
    write(
        folder, "b-earlier", days[0][:7].isel(y=slice(None, None, -1)).transpose("time", "x", "y")
    )
    for day in range(1, 5):
        write(folder, f"day{day}", days[day])
    (folder / "cut.nc").write_bytes((folder / "day4.nc").read_bytes()[:3000])
    return folder


def dates(runs):
    return {str(time)[:10] for series in runs for time in series.times}


def test_splits_are_by_date_and_bad_files_are_reported(folder, caplog):
    opened = archive(folder)
    assert dates(opened.splits["train"]) == {"2020-01-01", "2020-01-02", "2020-01-03"}
    assert dates(opened.splits["validation"]) == {"2020-01-04"}
    assert dates(opened.splits["test"]) == {"2020-01-05"}
    assert opened.description.unreadable == ("cut.nc",)
    assert "cut.nc is a gap" in caplog.text
    assert dates(archive(folder, test_dates=("2020-01-01",)).splits["test"]) == {"2020-01-01"}
    with pytest.raises(InputError, match="2021-01-01"):
        archive(folder, test_dates=("2021-01-01",))


def test_series_join_across_files_and_stop_at_gaps(folder):
    runs = archive(folder).splits["train"]
    assert [len(series) for series in runs] == [12, 5, 5, 6, 5]
    np.testing.assert_allclose(runs[0].read(), storm(0, 12, (40, 56)), rtol=1e-3, atol=1e-6)


def test_windows_are_seeded_turned_and_never_span_a_gap(folder):
    placements = archive(folder).windows("train", 4, 48, seed=1)
    assert {placements[n].symmetry for n in range(80)} == set(range(8))
    for n in range(80):
        place, window = placements[n], placements[n].read()
        assert (np.diff(place.series.times) == np.timedelta64(5, "m")).all()
        assert np.isfinite(window).sum() == 4 * 40 * 48  # beyond the grid is missing, not dry
        np.testing.assert_array_equal(place.cut(place.series.read()), window)
    again = archive(folder).windows("train", 4, 48, seed=1)
    np.testing.assert_array_equal(again[10**9].read(), placements[10**9].read())


def test_a_mostly_dry_archive_gives_mostly_wet_windows(tmp_path):
    for day in range(3):
        rain = xr.zeros_like(storm(day, 60, (64, 64))).assign_attrs(units="mm/h")
        rain[30:33, 40:56, 8:24] = 3
        write(tmp_path, day, rain)
    placements = archive(tmp_path).windows("train", 4, 16)
    assert 0.8 < np.mean([placements[n].read().any() for n in range(200)]) < 1


def test_cases_count_each_frame_once(folder):
    cases = list(archive(folder).cases(4, EvaluationSettings()))
    np.testing.assert_array_equal(
        np.concatenate([case.times for case in cases]), storm(4, 12, (8, 8)).time
    )
    assert [
        case.values.shape for case in archive(folder).cases(4, EvaluationSettings("test", 1, 32))
    ] == [(4, 32, 32)]


def test_a_changed_file_is_read_again_and_conflicts_are_refused(tmp_path):
    write(tmp_path, "one", storm(0, 8, (16, 16)))
    only = archive(tmp_path).splits
    assert only["train"][0].times.max() < only["validation"][0].times.min()
    write(tmp_path, "one", storm(0, 8, (16, 16)) + 5)
    assert archive(tmp_path).splits["train"][0].read().min() >= 5
    write(tmp_path, "two", storm(0, 8, (16, 16)))
    with pytest.raises(InputError, match=r"one\.nc and .*two\.nc"):
        archive(tmp_path)


def test_a_file_of_one_accumulation_takes_its_period_from_the_others(tmp_path):
    rain = storm(0, 8, (16, 16), minutes=10)
    for index in range(8):
        write(tmp_path, index, (rain[[index]] / 6).assign_attrs(units="mm"))
    (series,) = archive(tmp_path).splits["train"]
    np.testing.assert_allclose(series.read(), rain[:4], rtol=1e-3, atol=1e-6)


def test_an_archive_is_read_in_parts_and_never_held_whole(tmp_path, monkeypatch):
    rain = storm(0, 100, (256, 256))
    write(tmp_path, "long", rain)
    monkeypatch.setattr(store, "VALUES_AT_ONCE", 2**18)
    tracemalloc.start()
    placements = archive(tmp_path).windows("train", 4, 32)
    windows = [placements[n].read() for n in range(20)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rain.nbytes / 4 and np.any(windows)


def test_too_little_data_is_refused_with_the_cure(folder):
    with pytest.raises(InputError, match="longest run without a gap has 12"):
        archive(folder, frames=13)
    with pytest.raises(InputError, match=r"data\.path.*:tiny"):
        open_archive(DataSettings(), 4)


def test_synthetic_storms_move_with_their_wind_and_evolve():
    frozen = storm(0, 2, (32, 32), wind=(10, 20 / 3), lifetime=np.inf).values  # 3 east, 2 north
    np.testing.assert_allclose(frozen[1, :-2, 3:], frozen[0, 2:, :-3], atol=1e-4)
    still = storm(0, 13, (96, 96), wind=(0, 0)).values.reshape(13, -1)
    correlation = np.corrcoef(still)[0]
    assert 1 > correlation[1] > 0.8 > correlation[12]


def test_balance_gives_a_short_archive_its_share(tmp_path):
    for day in range(3):
        write(tmp_path, f"long{day}", (storm(day, 9, (16, 16)) + 1).assign_attrs(units="mm h-1"))
        write(
            tmp_path,
            f"short{day}",
            (storm(day, 1, (16, 16), pixel_size=500) + 1).assign_attrs(units="mm h-1"),
        )
    opened = archive(tmp_path, 1)
    for balance, share in ((0, 0.1), (0.5, 0.25), (1, 0.5)):
        windows = opened.windows("train", 1, 8, balance=balance)
        short = [windows[index].spacing[0] == 500 for index in range(400)]
        assert np.mean(short) == pytest.approx(share, abs=0.06)
