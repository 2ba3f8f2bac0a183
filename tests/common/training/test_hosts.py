import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

WORKER = Path(__file__).with_name("worker.py")


@pytest.fixture
def coordinator():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_two_processes_train_one_is_killed_and_one_process_resumes(tmp_path, coordinator):
    workdir, env = tmp_path / "run", os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    first, second = (
        subprocess.Popen(
            [sys.executable, WORKER, workdir, coordinator, "2", str(index)], env=env | extra
        )
        for index, extra in enumerate([{}, {"DIE_AT": "8"}])
    )
    try:
        assert second.wait(timeout=240) == -signal.SIGKILL
    finally:
        for process in (first, second):
            process.kill()
            process.wait()
    assert json.loads((workdir / "run.json").read_text())["devices"] == 2
    assert [path.name for path in (workdir / "fit/latest").glob("[0-9]")] == ["4"]
    assert len(list(workdir.glob("fit/logs/*"))) == 1

    train = runpy.run_path(str(WORKER))["train"]
    np.testing.assert_allclose(train(workdir)["w"], train(tmp_path / "unbroken")["w"], atol=1e-5)
    assert json.loads((workdir / "run.json").read_text())["devices"] == 4


@pytest.mark.slow
def test_hosts_that_do_not_share_the_workdir_all_refuse(tmp_path, coordinator):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "1"}
    words = ([tmp_path / str(index), coordinator, "2", str(index)] for index in range(2))
    hosts = [
        subprocess.Popen([sys.executable, WORKER, *own], env=env, stderr=subprocess.PIPE, text=True)
        for own in words
    ]
    try:
        for host in hosts:
            assert "Process 1 does not see the files" in host.communicate(timeout=240)[1]
    finally:
        for host in hosts:
            host.kill()
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "config", "stages"),
    [
        ("fadiff_jax", "sevir", ("autoencoder", "denoiser")),
        ("edgegeo_jax", "downscale", ("first", "diffusion")),
        ("motion3d_jax", "motion", ("motion",)),
    ],
)
def test_two_hosts_give_one_hosts_report(package, config, stages, coordinator, cli, tmp_path):
    words = [f"--config=configs/{config}.py:tiny"]
    words += [f"--config.train.{stage}.steps=4" for stage in stages]
    command = [sys.executable, "-m", f"{package}.main", *words, f"--workdir={tmp_path / 'two'}"]
    command += [f"--coordinator={coordinator}", "--processes=2"]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    hosts = [subprocess.Popen([*command, f"--process={index}"], env=env) for index in range(2)]
    try:
        assert [host.wait(timeout=400) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    assert cli(package, *words, f"--workdir={tmp_path / 'one'}") == 0
    one, two = (
        next(iter(json.loads((tmp_path / name / "scores.json").read_text())["scores"].values()))
        for name in ("one", "two")
    )
    assert two["pixels"] == one["pixels"]
    assert two["pooled"]["mae"] == pytest.approx(one["pooled"]["mae"], rel=1e-3)
