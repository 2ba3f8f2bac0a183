from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from motion3d_jax import data, slovak
from motion3d_jax.settings import Data, Model, Settings, Train
from motion3d_jax.slovak import Slovak
from motion3d_jax.volumes import pool_levels
from precip_common import InputError
from precip_common.fields import rate_to_dbz
from precip_common.settings import EvaluationSettings


def small(folder, levels):
    windows = Data(str(folder), size=48, leads=2)
    return Settings(data=windows, model=Model(2, levels), train=Train(scales=1))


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
    settings = small(slovak_folder, 8)
    source = data.open_source(settings, settings.frames)
    examples, corners = data.examples(source, "train", settings), set()
    for sequence in range(60):
        batch = np.stack([examples[8 * sequence + level]["rain"] for level in range(8)])
        np.testing.assert_allclose(np.nanmax(batch, (1, 2, 3)), [11.53] + [0] * 7, atol=0.01)
        corners.add(tuple(np.argwhere(batch[0, 0] > 0)[0].tolist()))
    assert corners == {(23, 8), (23, 28), (13, 8), (13, 28)}  # four flips of the one scored start
    column = small(slovak_folder, 1)
    assert all(np.nanmax(data.examples(source, "train", column)[n]["rain"]) > 11 for n in range(3))


@pytest.mark.parametrize("levels", [1, 8])
def test_validation_takes_each_level_of_each_sequence_once(slovak_folder, levels):
    settings = small(slovak_folder, levels)
    source = data.open_source(settings, settings.frames)
    assert len(data.examples(source, "validation", settings)) == 2 * levels


def test_levels_are_pooled_as_bytes_and_as_their_rates_would_be(slovak_folder, monkeypatch):
    for path in (slovak_folder / "radar_files").iterdir():
        np.random.default_rng(0).choice(np.uint8([0, 30, 64, 65, 200]), slovak.SHAPE).tofile(path)
    source, kinds = Slovak(slovak_folder), set()
    expected = pool_levels(source.windows("validation", 4, 32, 0)[0](), 8)
    monkeypatch.setattr(slovak, "pool_levels", lambda x, n: kinds.add(x.dtype) or pool_levels(x, n))
    np.testing.assert_array_equal(source.windows("validation", 4, 32, 0, levels=8)[0](), expected)
    assert kinds == {np.dtype("uint8")}


def test_threads_read_a_sequence_once_for_all_its_levels(slovak_folder):
    settings = small(slovak_folder, 8)
    source = data.open_source(settings, settings.frames)
    examples = data.examples(source, "train", settings)
    with mock.patch.object(source, "_frame", wraps=source._frame) as read:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(examples.__getitem__, range(16)))
        assert read.call_count == 2 * settings.frames


def test_absent_and_truncated_files_are_named(slovak_folder):
    (slovak_folder / "radar_files" / "201905010010.npy").unlink()
    (slovak_folder / "radar_files" / "202205010010.npy").write_bytes(b"short")
    source = Slovak(slovak_folder)
    with pytest.raises(InputError, match="train split"):
        source.starts("train", 4)
    with pytest.raises(InputError, match="202205010010"):
        next(source.cases(4, EvaluationSettings()))
