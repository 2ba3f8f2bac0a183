import sys
from pathlib import Path

import grain
import numpy as np
import pytest
from tensorflow_datasets.core import shuffle
from tensorflow_datasets.core.utils import gcs_utils

from fadiff_jax.datasets.builders import CikmRadar


def sequences():
    return (np.full(CikmRadar.SHAPE, number, "uint8") for number in range(40))


def test_a_large_part_needs_no_tensorflow_no_network_and_no_noise(
    tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 500_000)
    monkeypatch.setattr(gcs_utils, "gcs_path", lambda *_: pytest.fail("asked Google's bucket"))
    records = CikmRadar(tmp_path, "source").records(sequences, 40)
    threaded = grain.MapDataset.source(records).to_iter_dataset(grain.ReadOptions(4, 8))
    assert [record["frames"][0, 0, 0] for record in threaded] == list(range(40))
    assert list(tmp_path.glob("**/*.array_record-*"))
    assert "tensorflow" not in sys.modules
    assert (*capsys.readouterr(), caplog.text) == ("", "", "")


def test_an_interrupted_part_is_made_again_and_a_whole_one_is_not(tmp_path):
    def interrupted():
        yield from sequences()
        raise KeyboardInterrupt

    builder = CikmRadar(tmp_path, "source")
    with pytest.raises(KeyboardInterrupt):
        builder.records(interrupted, 40)
    left_by_a_kill = Path(builder.data_dir).with_name("incomplete.A_1.0.0")
    left_by_a_kill.mkdir(parents=True)
    assert len(CikmRadar(tmp_path, "source").records(sequences, 40)) == 40
    assert not left_by_a_kill.exists()
    assert len(CikmRadar(tmp_path, "source").records(interrupted, 40)) == 40
