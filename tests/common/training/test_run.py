import dataclasses
import json
import pickle
from dataclasses import dataclass, field

import numpy as np
import pytest

from precip_common import InputError
from precip_common.fields.description import Description
from precip_common.settings import DataSettings, SystemSettings, TrainSettings
from precip_common.training.run import Run
from precip_common.weights import load_weights

DESCRIPTION = Description({"train": ["/radar/a.nc"]}, (1000, 2000), (300, 300))


@dataclass(frozen=True)
class Model:
    width: int = 64


@dataclass(frozen=True)
class Train:
    fit: TrainSettings = TrainSettings(steps=4)


@dataclass(frozen=True)
class Settings(SystemSettings):
    system: str = "test"
    data: DataSettings = field(default_factory=lambda: DataSettings("/radar"))
    model: Model = field(default_factory=Model)
    train: Train = field(default_factory=Train)


@pytest.fixture(scope="module")
def workdir(regression, tmp_path_factory):
    run = Run(tmp_path_factory.mktemp("run"), Settings())
    run.describe(DESCRIPTION)
    run.constant("scale", lambda: 2.5)
    run.fit(regression(steps=4))
    return run.workdir


def test_an_export_is_the_run_without_its_folders(workdir, tmp_path):
    weights = load_weights(Settings, workdir)
    weights.export(tmp_path / "toy.weights")
    exported = load_weights(Settings, tmp_path / "toy.weights")
    np.testing.assert_array_equal(exported.params["fit"]["w"], weights.params["fit"]["w"])
    assert exported.identity["model_checksum"] == weights.identity["model_checksum"]
    assert exported.card.constants == {"scale": 2.5}
    assert exported.record["parameters"] == {"fit": 64 * 64}
    assert "/radar" not in json.dumps(exported.record)


def test_a_warm_start_inherits_weights_constants_and_range(regression, workdir, tmp_path):
    run = Run(tmp_path, Settings(init_from=str(workdir)))
    run.describe(dataclasses.replace(DESCRIPTION, pixel_size=(500, 500)))
    frozen = run.fit(regression(steps=0))
    np.testing.assert_array_equal(frozen["w"], load_weights(Settings, workdir).params["fit"]["w"])
    assert run.constant("scale", lambda: 9) == 2.5
    assert run.card.trained_on.pixel_size == (500, 2000)

    run.fit(dataclasses.replace(regression(steps=1), name="later"))
    with pytest.raises(InputError, match=r"Later stages .* build on"):
        run.fit(regression(steps=8))


def test_a_run_keeps_its_architecture_and_its_data(regression, workdir, tmp_path):
    with pytest.raises(InputError, match=r"model\.width is 64 there and 32 here"):
        Run(workdir, Settings(model=Model(32)))
    with pytest.raises(InputError, match="other files"):
        Run(workdir, Settings()).describe(Description({"train": ["b.nc"]}))
    with pytest.raises(InputError, match="at least 1"):
        Run(tmp_path, Settings()).fit(regression(steps=0))


def test_only_whole_trained_weights_of_this_system_load(workdir, tmp_path):
    with pytest.raises(InputError, match="no trained run"):
        load_weights(Settings, tmp_path)
    with pytest.raises(InputError, match="belongs to test"):
        load_weights(SystemSettings, workdir)
    record = json.loads((workdir / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="no checkpoint of the fit stage"):
        load_weights(Settings, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_weights(Settings, tmp_path)


def test_loading_never_unpickles(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    (tmp_path / "plain.npz").write_bytes(pickle.dumps(Trap()))
    np.savez(tmp_path / "nested.npz", record=np.array(Trap(), object))
    for name in ("plain.npz", "nested.npz"):
        with pytest.raises(InputError, match=name):
            load_weights(Settings, tmp_path / name)
    assert not (tmp_path / "sprung").exists()


def test_scales_are_served_noted_or_refused(workdir):
    weights = load_weights(Settings, workdir).card.trained_on
    assert weights.check_range((1000, 2000), 300) == {}
    assert "250 m" in weights.check_range((250, 1000), 300)["outside_training_range"]
    with pytest.raises(InputError, match=r"60 min .* 5 to 5 min"):
        weights.check_range((1000, 1000), 3600)


def test_settings_change_by_name_but_not_the_architecture(workdir):
    weights = load_weights(Settings, workdir)
    assert weights.with_settings({"evaluation.cases": 3}).card.settings.evaluation.cases == 3
    assert weights.card.settings.evaluation.cases == 0
    for changes, words in ({"model.width": 8}, "architecture"), ({"evaluation.case": 3}, "cases"):
        with pytest.raises(InputError, match=words):
            weights.with_settings(changes)
