import dataclasses
import json
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

from precip_common import InputError
from precip_common.training.run import Run
from precip_common.training.weights import load_weights

DESCRIPTION = {
    "data": {"train": ["/radar/a.nc"]},
    "pixel_size": [1000, 2000],
    "time_step": [300, 300],
}


@dataclass
class Settings:
    system: str = "test"
    name: str = "toy"
    seed: int = 0
    init_from: str = ""
    data: dict = field(default_factory=lambda: {"path": "/radar"})
    model: dict = field(default_factory=lambda: {"width": 64})
    train: dict = field(default_factory=lambda: {"fit": {"steps": 4}})


@pytest.fixture(scope="module")
def workdir(regression, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("run"), Settings())
    run.describe(DESCRIPTION)
    run.constant("scale", lambda: 2.5)
    run.fit(regression(steps=4))
    return run.workdir


def test_an_export_is_the_run_without_its_folders(workdir, tmp_path):
    weights = load_weights("test", workdir)
    weights.export(tmp_path / "toy.weights")
    exported = load_weights("test", tmp_path / "toy.weights")
    np.testing.assert_array_equal(exported.params["fit"]["w"], weights.params["fit"]["w"])
    assert exported.identity["model_checksum"] == weights.identity["model_checksum"]
    assert exported.constants == {"scale": 2.5}
    assert exported.record["parameters"] == {"fit": 64 * 64}
    assert "/radar" not in json.dumps(exported.record)


def test_a_warm_start_inherits_weights_constants_and_range(regression, workdir, tmp_path):
    run = Run(tmp_path, Settings(init_from=str(workdir)))
    run.describe(DESCRIPTION | {"pixel_size": [500, 500]})
    frozen = run.fit(regression(steps=0))
    np.testing.assert_array_equal(frozen["w"], load_weights("test", workdir).params["fit"]["w"])
    assert run.constant("scale", lambda: 9) == 2.5
    assert run.record["pixel_size"] == [500, 2000]

    run.fit(dataclasses.replace(regression(steps=1), name="later"))
    with pytest.raises(InputError, match=r"Later stages .* build on"):
        run.fit(regression(steps=8))


def test_a_run_keeps_its_architecture_and_its_data(regression, workdir, tmp_path):
    with pytest.raises(InputError, match=r"model\.width is 64 there and 32 here"):
        Run(workdir, Settings(model={"width": 32}))
    with pytest.raises(InputError, match="other files"):
        Run(workdir, Settings()).describe({"data": {"train": ["b.nc"]}})
    with pytest.raises(InputError, match="at least 1"):
        Run(tmp_path, Settings()).fit(regression(steps=0))


def test_only_whole_trained_weights_of_this_system_load(workdir, tmp_path):
    with pytest.raises(InputError, match="no trained run"):
        load_weights("test", tmp_path)
    with pytest.raises(InputError, match="belongs to test"):
        load_weights("other", workdir)
    record = json.loads((workdir / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="no checkpoint of the fit stage"):
        load_weights("test", tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_weights("test", tmp_path)


def test_loading_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "plain.npz").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "nested.npz", record=np.array(Trap(), object))
    for name in ("plain.npz", "nested.npz"):
        with pytest.raises(InputError, match=name):
            load_weights("test", tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_scales_are_served_noted_or_refused(workdir):
    weights = load_weights("test", workdir)
    assert weights.check_range((1000, 2000), 300) == {}
    assert "250 m" in weights.check_range((250, 1000), 300)["outside_training_range"]
    with pytest.raises(InputError, match=r"60 min .* 5 to 5 min"):
        weights.check_range((1000, 1000), 3600)
