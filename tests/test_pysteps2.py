"""pysteps 2, which passes Datasets. Tests marked `pysteps1` are for its first version."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fadiff_jax.pysteps
import motion3d_jax.pysteps
from precip_common.datasets.synthetic import storm
from precip_common.errors import InputError
from precip_common.fields import from_pysteps, pysteps2, to_pysteps
from precip_common.io import write_netcdf

pysteps = pytest.importorskip("pysteps")
pytestmark = pytest.mark.skipif(not pysteps2.installed(), reason="needs pysteps 2")

RAIN = storm(0, 10, (96, 96), wind=(20 / 3, 10 / 3), lifetime=np.inf, cover=0.6)
PAST = RAIN[:8]


@pytest.fixture(scope="module")
def moving():
    fadiff_jax.pysteps.register()
    motion3d_jax.pysteps.register()
    dataset = pysteps2.to_dataset(*to_pysteps(PAST))
    return pysteps.motion.get_method("motion3d")(pysteps.utils.dB_transform(dataset, 0.1, -15.0))


def test_our_velocity_is_that_of_lucas_kanade(moving):
    theirs = pysteps2.velocity_of(pysteps.motion.get_method("lk")(moving.copy()))
    assert_allclose(np.abs(theirs).mean((1, 2)), [2, 1], atol=0.2)
    assert_allclose(pysteps2.velocity_of(moving).mean((1, 2)), theirs.mean((1, 2)), atol=0.2)


def test_the_nowcast_is_labelled_as_steps_is_and_equals_predict(moving):
    arguments = 2, 2, 6, -10.0, 0.0, 1.0, 5
    theirs = pysteps.nowcasts.get_method("steps")(moving, *arguments, seed=0)
    nowcast = pysteps.nowcasts.get_method("fadiff")
    ours = nowcast(moving, *arguments, seed=0)
    assert ours.coords.to_dataset().identical(theirs.coords.to_dataset())
    assert nowcast(moving, 2, 2, seed=0, measure_time=True)[0].identical(ours)

    given, flow = from_pysteps(*pysteps2.from_dataset(moving)), pysteps2.velocity_of(moving)[::-1]
    expected = fadiff_jax.load().predict(given, 2, 2, flow=flow)["precip_rate"]
    found = from_pysteps(*pysteps2.from_dataset(ours))
    assert_allclose(found, expected.where(expected >= 0.1, 0), rtol=1e-3)
    assert_array_equal(found["time"], RAIN["time"][8:])
    with pytest.raises(InputError, match="motion method first"):
        nowcast(moving.drop_vars("velocity_x"), 2)


def test_the_importer_serves_read_timeseries(tmp_path):
    files = [tmp_path / f"{n}.nc" for n in range(2)]
    for n, file in enumerate(files):
        write_netcdf(RAIN[n : n + 1], file)
    times = RAIN["time"].values[:2].astype("M8[s]").astype(datetime.datetime).tolist()
    importer = pysteps.io.get_method("precip_jax", "importer")
    dataset = pysteps.io.read_timeseries((files, times), importer)
    assert_allclose(dataset["precip_intensity"], RAIN[:2], rtol=1e-3)
    assert_allclose(dataset["y"], RAIN["y"])
