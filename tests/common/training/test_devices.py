import jax
import numpy as np

from precip_common.backend import on_devices


def test_jobs_use_every_device_and_keep_their_order(monkeypatch):
    monkeypatch.setattr("precip_common.backend.prediction_devices", jax.local_devices)
    used = set()

    def scale(factor, job):
        used.update(job.devices())
        return factor * job

    assert list(on_devices(scale, 2.0, np.arange(9.0))) == list(range(0, 18, 2))
    assert used == set(jax.devices())
