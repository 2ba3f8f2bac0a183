import json
import shutil
import subprocess
import sys

import h5py
import jax
import numpy as np
import pandas as pd
import pytest

from fadiff_jax.datasets import open_benchmark
from fadiff_jax.datasets.sevir import reduce_event
from precip_common import InputError


def load(sevir, frames=25, **protocol):
    return open_benchmark("sevir", str(sevir.root), frames, sevir.root.parent / "cache", **protocol)


def test_the_papers_protocol(sevir, event_numbers):
    first, second = sevir.standard()
    assert event_numbers(load(sevir)) == [[100, 101], [102], [103]]
    benchmark = load(sevir, 12)
    assert benchmark.files == {
        "train": [str(first)],
        "validation": [str(second)],
        "test": [str(second)],
    }
    assert (benchmark.spacing, benchmark.step, benchmark.units) == (3000, 600, "VIL")
    assert "2 / 1 / 1 sequences, cut into 6 / 3 / 3 windows" in benchmark.protocol
    for window, start in zip(benchmark.splits["test"], (0, 6, 12), strict=True):
        assert (window.shape, window.dtype) == ((12, 128, 128), np.float32)
        np.testing.assert_array_equal(window[:, 0, 0], 2 * np.arange(start, start + 12))
        assert (window[:, -1, 0] == 103).all()  # the south-west is at the bottom left


@pytest.mark.parametrize("resize", ["bilinear", "antialiased", "max"])
def test_resizing_matches_an_independent_form_and_keeps_missing_pixels(resize):
    event = np.random.default_rng(0).integers(0, 255, (384, 384, 49), "uint8")
    frame = event[::-1, :, 48].astype("float32")
    if resize == "max":
        expected = frame.reshape(128, 3, 128, 3).max((1, 3))
    else:
        expected = jax.image.resize(frame, (128, 128), "bilinear", resize == "antialiased")
    event[1, 1, 0] = 255
    reduced = reduce_event(event, resize)
    np.testing.assert_allclose(reduced[-1], expected, atol=0.51)
    assert reduced[0, -1, 0] == 255
    assert (reduced == 255).sum() == 1


@pytest.mark.parametrize("under", ["vil/{year}", "{year}", ""])
def test_sevir_lr_in_other_folder_layouts(sevir, event_numbers, under):
    sevir.standard(low=True, under=under)
    benchmark = load(sevir)
    assert event_numbers(benchmark) == [[100, 101], [102], [103]]
    assert "SEVIR-LR" in benchmark.protocol
    np.testing.assert_array_equal(benchmark.splits["test"][0][:, 0, 0], np.arange(25))


def test_a_few_files_give_splits_by_day_and_say_so(sevir, event_numbers, caplog):
    absent, cut = sevir.standard(low=True)
    days = ["2019-07-01", "2019-07-02", "2019-07-03 01:00", "2019-07-03 23:00", "2019-07-04"]
    sevir.add("2019_0701_1231", days, low=True)
    absent.unlink()
    cut.write_bytes(cut.read_bytes()[:3000])
    benchmark = load(sevir)
    assert event_numbers(benchmark) == [[104, 105], [106, 107], [108]]
    assert "NOT the standard split" in benchmark.protocol
    assert "5 of the catalogue's 9" in benchmark.protocol
    assert cut.name in caplog.text


def test_events_that_the_files_contradict_are_left_out(sevir, event_numbers, caplog):
    sevir.standard()
    sevir.rows[0]["id"] = "S999"
    sevir.rows.append(sevir.rows[-1] | {"id": "S998", "file_index": 2})
    sevir.save()
    assert event_numbers(load(sevir)) == [[101], [102], [103]]
    assert "lacks 1 events" in caplog.text


def test_only_a_changed_file_is_prepared_again(sevir, event_numbers):
    _, second = sevir.standard(low=True)
    load(sevir)
    copies = lambda: set(sevir.root.parent.glob("cache/sevir_vil/*/*"))  # noqa: E731
    before = copies()
    with h5py.File(second, "r+") as data:
        data["vil"][1] = np.full((128, 128, 25), 255)
    assert np.isnan(load(sevir).splits["test"][0]).all()
    assert (len(copies()), len(copies() & before)) == (2, 1)
    sevir.rows[0]["pct_missing"] = 0.1
    sevir.save()
    assert len(load(sevir).splits["train"]) == 1


def test_refusals(sevir):
    with pytest.raises(InputError, match=r"no .*CATALOG\.csv\. data\.path"):
        load(sevir)
    sevir.add("2019_0701_1231", ["2019-07-01", "2019-07-02"], low=True)
    with pytest.raises(InputError, match="on 2 day"):
        load(sevir)
    with pytest.raises(InputError, match="25 frames, so it has no window of 26"):
        load(sevir, 26)
    with pytest.raises(InputError, match="in that order"):
        load(sevir, train_end="2020-01-01")
    sevir.add("2018_0701_1231", ["2018-07-01"])
    with pytest.raises(InputError, match="mixes SEVIR and SEVIR-LR"):
        load(sevir)
    shutil.rmtree(sevir.root / "data")
    with pytest.raises(InputError, match="no readable file"):
        load(sevir)


def test_the_constants_need_no_heavy_import():
    code = (
        "import sys; from fadiff_jax.datasets import SEVIR; "
        "assert not {'tensorflow_datasets', 'grain', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_command_trains_on_a_catalogue_that_a_spreadsheet_saved(sevir, cli, tmp_path, capsys):
    first, second = sevir.standard()
    sevir.add("2019_0701_1231", ["2019-07-20"]).unlink()
    table = pd.DataFrame(sevir.rows)
    table["time_utc"] = pd.to_datetime(table["time_utc"]).dt.strftime("%d.%m.%Y %H:%M")
    table.to_csv(
        sevir.root / "CATALOG.csv", sep=";", decimal=",", encoding="utf-8-sig", index=False
    )
    words = ["--config=configs/sevir.py:tiny", f"--config.data.path={sevir.root}"]
    words += [f"--config.train.{stage}.steps=2" for stage in ("autoencoder", "denoiser")]
    words += ["--config.sampler.calls=2", f"--workdir={tmp_path / 'run'}"]
    assert cli("fadiff_jax", *words) == 0
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["data"]["train"] == [str(first)] and record["data"]["test"] == [str(second)]
    assert json.loads((tmp_path / "run/scores.json").read_text())["units"] == "VIL"

    table.assign(time_utc="43597,77").to_csv(sevir.root / "CATALOG.csv", sep=";", index=False)
    assert cli("fadiff_jax", *words) == 2
    assert "line 2: time_utc is '43597,77'" in capsys.readouterr().err
