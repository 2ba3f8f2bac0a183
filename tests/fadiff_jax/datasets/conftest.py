import socket

import h5py
import numpy as np
import pandas as pd
import pytest


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Fails any attempt to resolve another host, before a packet is sent."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        assert host == "127.0.0.1", f"tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


class SevirFolder:
    """Writes SEVIR's layout. Event n is its frame number everywhere, but n in its south-west."""

    def __init__(self, root):
        self.root, self.rows = root, []
        root.mkdir()

    def add(self, period, times, low=False, under="data/vil/{year}"):
        name = f"SEVIR_VIL_STORMEVENTS_{period}.h5"
        shape, corner = ((128, 128, 25), 1) if low else ((384, 384, 49), 3)
        numbers = range(100 + len(self.rows), 100 + len(self.rows) + len(times))
        file = self.root / under.format(year=period[:4]) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        events = np.tile(np.arange(shape[2], dtype="uint8"), (len(times), *shape[:2], 1))
        events[:, :corner, :corner] = np.reshape(numbers, (-1, 1, 1, 1))
        with h5py.File(file, "w") as data:
            data.create_dataset("vil", data=events, chunks=(1, *shape), compression="lzf")
            if not low:
                data["id"] = [f"S{number}".encode() for number in numbers]
        for index, (number, time) in enumerate(zip(numbers, times, strict=True)):
            self.rows.append(
                {
                    "id": f"S{number}",
                    "file_name": f"vil/{period[:4]}/{name}",
                    "file_index": index,
                    "img_type": "vil",
                    "time_utc": str(pd.Timestamp(time)),
                    "minute_offsets": "-120:-115:-110",
                    "proj": "+proj=laea +lat_0=38 +lon_0=-98",
                    "pct_missing": 0.0,
                }
            )
        self.save()
        return file

    def standard(self, **options):
        """Events 100 and 101 for training, 102 for validation and 103 for the test."""
        return [
            self.add("2018_0701_1231", ["2018-07-02", "2019-01-01 00:00"], **options),
            self.add("2019_0101_0630", ["2019-06-01 00:00", "2019-06-01 00:01"], **options),
        ]

    def save(self):
        pd.DataFrame(self.rows).to_csv(self.root / "CATALOG.csv", index=False)


@pytest.fixture
def sevir(tmp_path):
    return SevirFolder(tmp_path / "sevir")


@pytest.fixture
def event_numbers():
    """The events of a `SevirFolder` in each split of a benchmark opened with 25 frames."""
    return lambda benchmark: [
        [int(split[index][0, -1, 0]) for index in range(len(split))]
        for split in benchmark.splits.values()
    ]
