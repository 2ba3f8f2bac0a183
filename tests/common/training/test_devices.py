import jax
import numpy as np
import pytest

from precip_common.backend import in_batches, on_devices
from precip_common.training.devices import join_hosts


def test_jobs_use_every_device_and_keep_their_order(monkeypatch):
    monkeypatch.setattr("precip_common.backend.prediction_devices", jax.local_devices)
    used = set()

    def scale(factor, job):
        used.update(job.devices())
        return factor * job

    assert list(on_devices(scale, 2.0, np.arange(9.0))) == list(range(0, 18, 2))
    assert used == set(jax.devices())


def test_batches_are_shared_by_the_devices_and_keep_their_order(monkeypatch):
    monkeypatch.setattr("precip_common.backend.prediction_devices", jax.local_devices)
    shards = []

    def scale(factor, batch):
        shards.append([shard.data.shape for shard in batch.addressable_shards])
        return factor * np.asarray(batch)

    jobs = [np.full(1 + (n >= 37), n, "float32") for n in range(40)]
    assert [x[0] for x in in_batches(scale, 2.0, jobs)] == list(range(0, 80, 2))
    assert shards == [[(8, 1)] * 4, [(2, 1)] * 4, [(1, 2)] * 4]


def test_only_weights_that_cannot_change_stay_on_the_device():
    seen, weights = [], np.ones(3, "float32")
    for writeable in (True, True, False, False):
        weights.setflags(write=writeable)
        list(on_devices(lambda shared, job: seen.append(shared["w"]), {"w": weights}, [0]))
    assert seen[0] is not seen[1] and seen[2] is seen[3]


@pytest.mark.parametrize("bind", ["", "127.0.0.2:9"])
def test_the_coordinator_listens_where_it_is_told(bind, monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **given: calls.append(given))
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", bind)
    join_hosts("127.0.0.1:9", 2, 0)
    assert calls[0]["coordinator_bind_address"] == (bind or "127.0.0.1:9")
