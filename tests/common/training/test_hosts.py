import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

WORKER = Path(__file__).with_name("worker.py")


def test_two_processes_train_one_is_killed_and_one_process_resumes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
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
