import pandas as pd
import pytest

from fadiff_jax.datasets.catalogue import read_events
from precip_common import InputError

TIMES = pd.to_datetime(["2019-02-01 18:30", "2019-03-05 00:55", "2019-05-12 09:00"])


def write(tmp_path, times, sep=",", decimal=".", **columns):
    table = {
        "id": [f"S{n}" for n in range(len(times))],
        "file_name": "vil/2019/SEVIR_VIL_STORMEVENTS_2019_0101_0630.h5",
        "file_index": range(len(times)),
        "img_type": "vil",
        "time_utc": times,
        "proj": "#NAME?",
        "pct_missing": 0.0,
    }
    path = tmp_path / "CATALOG.csv"
    pd.DataFrame(table | columns).to_csv(
        path, sep=sep, decimal=decimal, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    )
    return path


@pytest.mark.parametrize(
    ("form", "sep", "decimal"),
    [
        ("%Y-%m-%d %H:%M:%S", ",", "."),
        ("%m/%d/%y %H:%M", ",", "."),
        ("%m/%d/%Y %I:%M:%S %p", "\t", "."),
        ("%d/%m/%Y %H:%M", ",", "."),
        ("%d.%m.%Y %H:%M", ";", ","),
    ],
)
def test_spreadsheets_give_the_same_events(tmp_path, form, sep, decimal):
    path = write(tmp_path, TIMES.strftime(form), sep, decimal, pct_missing=[0, 0.25, 0])
    events = read_events(path)
    assert events["time"].tolist() == [TIMES[0], TIMES[2]]
    assert events["file_index"].tolist() == [0, 2]


def test_every_vil_row_of_a_repeated_id_is_dropped(tmp_path):
    path = write(
        tmp_path,
        [TIMES[0]] * 4,
        id=["S1", "S1", "S2", "S2"],
        img_type=["vil", "vil", "vil", "ir069"],
        pct_missing=[0, 0.5, 0, 0],
    )
    assert read_events(path)["id"].tolist() == ["S2"]


@pytest.mark.parametrize(
    ("times", "columns", "message"),
    [
        (["2/1/19 18:30"], {}, "line 2: time_utc is '2/1/19 18:30'.*either way round"),
        (["1/13/19 0:00", "14/1/19 0:00", "1/2/19 0:00"], {}, "line 4.*either way round"),
        (["2019-01-02", "43597.77"], {}, "line 3: time_utc is '43597.77'"),
        (TIMES, {"file_index": [0, 1, -2]}, "line 4: file_index"),
        (TIMES, {"pct_missing": [0, "none", 0]}, "line 3: pct_missing"),
        (TIMES, {"img_type": ["vil", "vil.", "VIL"]}, "line 3: img_type"),
        (TIMES, {"img_type": "vis"}, "no row whose img_type is vil"),
    ],
)
def test_refusals_name_the_line_and_the_value(tmp_path, times, columns, message):
    with pytest.raises(InputError, match=message):
        read_events(write(tmp_path, times, **columns))


@pytest.mark.parametrize("content", [b"", b"<html>Sign in</html>", b"\x89HDF\r\n\x1a\n\0\0"])
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "CATALOG.csv").write_bytes(content)
    with pytest.raises(InputError, match="Use SEVIR's own"):
        read_events(tmp_path / "CATALOG.csv")


def test_a_real_catalogue_saved_by_a_spreadsheet(real_data):
    events = read_events(real_data / "native/sevir_catalog/CATALOG.csv").set_index("id")
    assert len(events) == 525
    assert events.loc["S834603", "time"] == pd.Timestamp("2019-05-12 18:30")
    assert events["time"].between("2019-01-01", "2019-07-01").all()
