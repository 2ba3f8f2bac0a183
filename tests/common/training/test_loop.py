import dataclasses
import errno
import shutil
import threading

import jax
import numpy as np
import pytest

from precip_common.errors import InputError, TrainingError
from precip_common.training import loop, memory
from precip_common.training.batches import batches
from precip_common.training.checkpoints import Checkpoints
from precip_common.training.devices import make_mesh
from precip_common.training.stage import learning_rate
from precip_common.training.step import Steps
from precip_common.weights import read_best


def train(stage, folder, devices=4, warm_start=None):
    summary = loop.fit(Steps(stage, make_mesh(devices)), folder, warm_start)
    return read_best(folder)["w"], summary


@pytest.fixture(scope="module")
def unbroken(regression, tmp_path_factory):
    return train(regression(), tmp_path_factory.mktemp("unbroken"))[0]


def test_training_learns_the_identity(regression, tmp_path):
    weights, _ = train(regression(steps=150, batch=32, validate_every=150), tmp_path)
    np.testing.assert_allclose(weights, np.eye(64), atol=0.08)
    assert list(tmp_path.glob("logs/events.*"))


@pytest.mark.parametrize(("devices", "fsdp"), [(1, False), (4, True)])
def test_padding_and_sharding_do_not_change_the_result(
    regression, unbroken, tmp_path, devices, fsdp
):
    np.testing.assert_allclose(
        train(regression(fsdp=fsdp), tmp_path, devices)[0], unbroken, atol=1e-5
    )


def test_fsdp_slices_the_weights_and_the_moments(regression):
    steps = Steps(regression(fsdp=True), make_mesh(4))
    large = [a for a in jax.tree.leaves(steps.state(steps.init())) if a.ndim == 2]
    assert [a.addressable_shards[0].data.size for a in large] == [64 * 16] * 4


def test_accumulated_parts_give_the_whole_batch(regression, tmp_path):
    whole, _ = train(regression(noise=0, steps=4), tmp_path / "whole")
    parts, _ = train(regression(noise=0, steps=4, accumulate=2), tmp_path / "parts")
    np.testing.assert_allclose(parts, whole, atol=1e-5)


def test_a_stage_passes_the_device_checks(regression, check_stage):
    check_stage(regression())


def test_validation_counts_each_example_once(regression):
    stage = regression(noise=0)
    mean = loop.validate(Steps(stage, make_mesh(4)), {"w": np.zeros((64, 64), "float32")})["loss"]
    assert mean == pytest.approx(np.mean([row["y"] ** 2 for row in stage.validation_data]), 1e-5)


def test_a_batch_depends_on_its_position_alone(regression):
    stage, mesh = regression(), make_mesh(4)
    second = list(batches(stage.train_data, 0, 12, stage.settings, mesh))[1]
    alone = next(batches(stage.train_data, 6, 12, stage.settings, mesh))
    np.testing.assert_array_equal(second["x"], alone["x"])
    np.testing.assert_array_equal(alone["weight"], [[1, 1, 1, 1, 1, 1, 0, 0]])


def test_nan_stops_and_the_last_good_checkpoint_resumes(regression, unbroken, tmp_path):
    with pytest.raises(TrainingError, match="nan at step 7"):
        train(regression(nan_from=6), tmp_path)
    assert [path.name for path in (tmp_path / "latest").iterdir()] == ["4"]
    assert np.isfinite(read_best(tmp_path)["w"]).all()
    np.testing.assert_array_equal(train(regression(), tmp_path)[0], unbroken)


def test_a_full_disk_between_the_two_saves_loses_nothing(
    regression, unbroken, tmp_path, monkeypatch
):
    save = Checkpoints.save

    def failing(self, state, progress, best):
        def full(*args, **kwargs):
            raise OSError(errno.ENOSPC, "No space left on device")

        if progress.step == 8:
            self.latest.save = full
        save(self, state, progress, best)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="No space left"):
        patch.setattr(Checkpoints, "save", failing)
        train(regression(), tmp_path)
    np.testing.assert_allclose(train(regression(), tmp_path, devices=2)[0], unbroken, atol=1e-5)


def test_early_stopping_keeps_a_warm_start_that_training_spoils(regression, tmp_path):
    stage, start = regression(steps=100, patience=2, learning_rate=0.5), np.eye(64, dtype="float32")
    weights, summary = train(stage, tmp_path, warm_start={"w": start})
    assert summary["step"] == 8
    np.testing.assert_array_equal(weights, start)
    assert "seconds" not in train(stage, tmp_path)[1]


def test_a_stage_with_another_goal_keeps_its_latest_weights(regression, tmp_path):
    stage, start = regression(steps=8, learning_rate=0.5), np.eye(64, dtype="float32")
    stage = dataclasses.replace(stage, keep_latest=True)
    weights, summary = train(stage, tmp_path, warm_start={"w": start})
    assert summary["best_validation"] > summary["first_validation"]
    assert np.abs(weights - start).max() > 0.1


@pytest.fixture(scope="module")
def halfway(regression, tmp_path_factory):
    train(regression(steps=8), folder := tmp_path_factory.mktemp("halfway"))
    return folder


def cut_short(checkpoint):
    for file in checkpoint.glob("*/**/d/*"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def flip_a_bit(checkpoint):
    file = max(checkpoint.glob("*/**/d/*"), key=lambda file: file.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def cut_without_a_seal(checkpoint):
    (checkpoint / "checksums.json").unlink()
    cut_short(checkpoint)


def empty_every_file(checkpoint):
    for file in filter(lambda path: path.is_file(), checkpoint.rglob("*")):
        file.write_bytes(b"")


@pytest.mark.parametrize("damage", [flip_a_bit, cut_without_a_seal, empty_every_file])
def test_a_damaged_checkpoint_falls_back_or_is_named(
    regression, halfway, unbroken, tmp_path, damage, caplog
):
    folder = shutil.copytree(halfway, tmp_path / "one")
    for kind in ("latest", "best"):
        damage(folder / kind / "8")
    with pytest.raises(InputError, match=r"best.8 is damaged"):
        read_best(folder)
    both = shutil.copytree(folder, tmp_path / "both")
    np.testing.assert_array_equal(train(regression(), folder)[0], unbroken)
    assert "resumes from step 4" in caplog.text
    damage(both / "latest/4")
    with pytest.raises(InputError, match="are damaged"):
        train(regression(), both)
    assert len(list(both.glob("*/[48]"))) == 4


def test_a_step_that_does_not_fit_names_its_cure(regression):
    plain, lean = (Steps(regression(batch=512, remat=on), make_mesh(1)) for on in (False, True))
    held, passing = memory.step_bytes(plain)
    assert held == pytest.approx(4 * (4 * 64 * 64 + 2 * 512 * 64), rel=0.02)
    memory.require_fit(plain, held + passing)
    with pytest.raises(InputError, match=r"fit stage needs .* --config\.train\.fit\.remat=True"):
        memory.require_fit(plain, held + passing - 1)
    with pytest.raises(InputError, match="accumulate=3"):
        memory.require_fit(lean, held + passing / 2.5)
    with pytest.raises(InputError, match="smaller model"):
        memory.require_fit(lean, held / 2)


def test_a_large_machine_reads_many_examples_at_once(regression, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(12), raising=False)
    stage, together = regression(batch=12), threading.Barrier(12)
    examples = stage.train_data.map(lambda example: (together.wait(30), example)[1])
    (batch,) = batches(examples, 0, 12, stage.settings, make_mesh(1))
    np.testing.assert_array_equal(batch["x"][0], [stage.train_data[n]["x"] for n in range(12)])


def test_learning_rate_schedules(regression):
    def rate(step, **changes):
        return float(learning_rate(dataclasses.replace(regression().settings, **changes))(step))

    assert rate(0) == rate(11) == pytest.approx(0.02)
    assert rate(0, warmup=9) == pytest.approx(0.002)
    assert rate(9, warmup=9) == pytest.approx(0.02)
    assert rate(9, schedule="exponential") == pytest.approx(0.02 * 0.95**2)
    assert rate(12, schedule="cosine") == pytest.approx(0.02 * 0.02)
