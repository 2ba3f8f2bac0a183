"""Training on a bad archive, through every way of being stopped. One small run for each system."""

import collections
import importlib
import json
import resource
import shutil
import signal
from unittest import mock

import numpy as np
import pytest

from precip_common import InputError, write_netcdf
from precip_common.datasets.synthetic import storm
from precip_common.training import loop

pytestmark = pytest.mark.slow

SMALL = {
    "motion": "data.size=32 data.leads=2 model.history=4 model.depth=0 model.width=2",
    "nowcast": "data.windows=8",
    "downscale": "model.terrain_factors=()",
}
WIDTHS = {
    "motion": "model.width",
    "nowcast": "model.denoiser.width",
    "downscale": "model.unet.width",
}
# Each system meets one of the signals, in the middle of saving its first stage's last step.
SIGNALS = {"motion": signal.SIGKILL, "nowcast": signal.SIGTERM, "downscale": signal.SIGKILL}
DIE_WHILE_SAVING = """
import os
from orbax.checkpoint import StandardCheckpointHandler as Handler
save = Handler.async_save
async def save_or_die(self, directory, *args, **kwargs):
    if "latest/4" in str(directory):
        os.kill(os.getpid(), {signal})
    return await save(self, directory, *args, **kwargs)
Handler.async_save = save_or_die
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """Four days that are 95 % dry, with a gap and a blind frame each, and one truncated file."""
    folder = tmp_path_factory.mktemp("archive")
    for day in range(4):
        rain = storm(day, 160, (32, 32), cover=0.5)
        rain[:70], rain[78:], rain[20] = 0, 0, np.nan
        write_netcdf(rain.drop_isel(time=[100, 101]), folder / f"{day}.nc")
    (folder / "cut.nc").write_bytes((folder / "0.nc").read_bytes()[:9000])
    return folder


def trained_stages(system):
    recipe = importlib.import_module(f"precip_common.configs.{system.config}").get_config("tiny")
    return [name for name, stage in recipe.train.items() if getattr(stage, "steps", 0)]


def stages_in_order(workdir):
    return list(json.loads((workdir / "run.json").read_text())["stages"])


@pytest.fixture(scope="module")
def flags(system, archive):
    settings = [f"data.path={archive}", *SMALL[system.config].split()]
    for stage in trained_stages(system):
        settings += [f"train.{stage}.steps=4", f"train.{stage}.validate_every=2"]
    return [f"--config=configs/{system.config}.py:tiny", *(f"--config.{s}" for s in settings)]


@pytest.fixture(scope="module")
def train(system, cli, flags):
    def run(workdir, *more):
        with mock.patch("precip_common.cli.train.write_evaluation"):  # reports have their own tests
            return cli(system.package, *flags, f"--workdir={workdir}", *more)

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    assert train(workdir) == 0
    return workdir


def checksum(system, workdir):
    return importlib.import_module(system.package).load(workdir).weights.identity["model_checksum"]


def saved_steps(workdir):
    return [path.name for path in (workdir / stages_in_order(workdir)[0] / "latest").glob("[0-9]")]


def test_a_dry_and_broken_archive_trains_with_its_days_apart(unbroken, archive):
    record = json.loads((unbroken / "run.json").read_text())
    days = {"train": "01", "validation": "2", "test": "3"}
    assert record["data"] == {s: [str(archive / f"{n}.nc") for n in ns] for s, ns in days.items()}
    assert record["unreadable"] == ["cut.nc"]
    assert all(np.isfinite(stage["best_validation"]) for stage in record["stages"].values())


def test_a_signal_a_full_disk_and_nan_cost_nothing(
    system, flags, train, unbroken, tmp_path, capsys
):
    workdir, death = tmp_path / "run", SIGNALS[system.config]
    prelude = DIE_WHILE_SAVING.format(signal=int(death))
    assert system.command(*flags, f"--workdir={workdir}", prelude=prelude).returncode == -death
    assert saved_steps(workdir) == ["2"]

    limits, save, batches = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        loop.Checkpoints.save,
        loop.batches,
    )

    def save_to_a_full_disk(*args):
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
        try:
            save(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with mock.patch.object(loop.Checkpoints, "save", save_to_a_full_disk):
        assert train(workdir) == 1
    assert "Could not save step 4" in capsys.readouterr().err

    def weightless(*args):  # the mean over such a batch is 0 / 0
        return (batch | {"weight": 0 * batch["weight"]} for batch in batches(*args))

    with mock.patch.object(loop, "batches", weightless):
        assert train(workdir) == 1
    assert "nan at step 3" in capsys.readouterr().err
    assert saved_steps(workdir) == ["2"]

    assert train(workdir) == 0
    assert checksum(system, workdir) == checksum(system, unbroken)


def test_another_architecture_is_refused(system, train, unbroken, capsys):
    before, width = checksum(system, unbroken), WIDTHS[system.config]
    for mode in ("train", "predict"):
        assert train(unbroken, f"--mode={mode}", f"--config.{width}=96") == 2
        assert f"{width} is " in (message := capsys.readouterr().err) and "96 here" in message
    assert checksum(system, unbroken) == before


def test_untrained_weights_make_no_forecast(system, train, unbroken, tmp_path, capsys):
    workdir, stage = tmp_path / "run", stages_in_order(unbroken)[-1]
    shutil.copytree(unbroken, workdir, ignore=shutil.ignore_patterns(stage))
    for folder, words in (workdir, f"no checkpoint of the {stage}"), (tmp_path, "no trained run"):
        assert train(folder, "--mode=predict") == 2
        assert words in capsys.readouterr().err
        with pytest.raises(InputError, match=words):
            checksum(system, folder)
    assert not (tmp_path / "forecast.nc").exists()


def test_fine_tuning_the_shipped_weights_is_one_setting(system, cli, archive, tmp_path):
    stages = system.model.weights.params
    words = [f"--config.train.{stage}.steps=0" for stage in stages]
    words += [f"--config.data.path={archive}", "--config.init_from=shipped", "--workdir=run"]
    words += ["--config.data.windows=2", "--config.train.quantiles.validation_examples=2"] * (
        system.config == "nowcast"
    )
    with (
        mock.patch("precip_common.cli.train.write_evaluation"),
        mock.patch.object(loop, "validate", return_value=collections.Counter()),
    ):
        assert cli(system.package, f"--config=configs/{system.config}.py:tiny", *words) == 0
    assert checksum(system, "run") == checksum(system, None)
