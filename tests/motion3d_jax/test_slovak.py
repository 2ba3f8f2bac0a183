import dataclasses

import numpy as np
import pytest

from motion3d_jax import data
from motion3d_jax.settings import Data, Model, Settings, Train
from motion3d_jax.slovak import Slovak
from precip_common import InputError
from precip_common.fields import rate_to_dbz
from precip_common.settings import EvaluationSettings


def test_splits_follow_the_year_and_the_groups(slovak_folder):
    files = Slovak(slovak_folder).description.data
    years = {split: {name[:4] for name in names} for split, names in files.items()}
    assert years == {"train": {"2019"}, "validation": {"2020"}, "test": {"2022"}}


def test_codes_orientation_and_coverage(slovak_folder):
    case, _ = Slovak(slovak_folder).cases(5, EvaluationSettings())
    first = case.grid.label(rate_to_dbz(case.values), {"time": case.times, "z": case.levels})
    assert first[0].sel(z=500, y=10e3, x=10e3, method="nearest") == pytest.approx(40)
    assert first[0].sel(z=500, y=30e3, x=10e3, method="nearest") == -32
    assert first[0, 15].max() == -32
    # From the frame in which the eastern radar is down, its area stays unknown.
    assert first[:, 0, 0].notnull().sum("x").values.tolist() == [46, 46, 36, 36, 36]


def test_a_batch_is_the_pooled_levels_of_one_sequence_drawn_by_score(slovak_folder):
    settings = Settings(
        data=Data(str(slovak_folder), size=48, leads=2), model=Model(2), train=Train(scales=1)
    )
    source = data.open_source(settings, settings.frames)
    examples, corners = data.examples(source, "train", settings), set()
    for sequence in range(60):
        batch = np.stack([examples[8 * sequence + level]["rain"] for level in range(8)])
        np.testing.assert_allclose(np.nanmax(batch, (1, 2, 3)), [11.53] + [0] * 7, atol=0.01)
        corners.add(tuple(np.argwhere(batch[0, 0] > 0)[0].tolist()))
    assert corners == {(23, 8), (23, 28), (13, 8), (13, 28)}  # four flips of the one scored start
    column = dataclasses.replace(settings, model=Model(2, levels=1))
    assert all(np.nanmax(data.examples(source, "train", column)[n]["rain"]) > 11 for n in range(3))


def test_absent_and_truncated_files_are_named(slovak_folder):
    (slovak_folder / "radar_files" / "201905010010.npy").unlink()
    (slovak_folder / "radar_files" / "202205010010.npy").write_bytes(b"short")
    source = Slovak(slovak_folder)
    with pytest.raises(InputError, match="train split"):
        source.starts("train", 4)
    with pytest.raises(InputError, match="202205010010"):
        next(source.cases(4, EvaluationSettings()))
