import dataclasses
import json
import pickle
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from precip_common import InputError
from precip_common.errors import TrainingError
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
    assert run.card.trained_on.pixel_size == (1000, 2000)  # they are still the old weights

    run.fit(dataclasses.replace(regression(steps=1), name="later"))
    assert run.card.trained_on.pixel_size == (500, 2000)
    with pytest.raises(InputError, match=r"Later stages .* build on"):
        run.fit(regression(steps=8))


def test_a_run_keeps_its_architecture_and_its_data(regression, workdir, tmp_path):
    with pytest.raises(InputError, match=r"model\.width is 64 there and 32 here"):
        Run(workdir, Settings(model=Model(32)))
    with pytest.raises(InputError, match="other files"):
        Run(workdir, Settings()).describe(Description({"train": ["b.nc"]}))
    with pytest.raises(InputError, match="at least 1"):
        Run(tmp_path, Settings()).fit(regression(steps=0))


def train(regression, workdir, data=DESCRIPTION, settings=None, nan_from=10**6, **fit):
    stage = regression(nan_from=nan_from, **{"steps": 4} | fit)
    run = Run(workdir, dataclasses.replace(settings or Settings(), train=Train(stage.settings)))
    run.describe(data)
    run.fit(stage)
    run.conclude()
    return load_weights(Settings, workdir).card


def test_a_run_keeps_to_its_files_content_wherever_they_move(regression, tmp_path):
    def archive(folder, content):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "a.nc").write_text(content)
        return Description({"train": [str(tmp_path / folder / "a.nc")]})

    train(regression, tmp_path / "run", archive("here", "1 mm"))
    record = (tmp_path / "run/run.json").read_text()
    Run(tmp_path / "run", Settings()).describe(archive("there", "1 mm"))
    with pytest.raises(InputError, match=r"data has changed.*a\.nc.*init_from"):
        Run(tmp_path / "run", Settings()).describe(archive("here", "9 mm"))
    reread = Settings(data=DataSettings("/radar", units="mm"))
    with pytest.raises(InputError, match=r"data has changed.*data\.units"):
        Run(tmp_path / "run", reread).describe(archive("here", "1 mm"))
    assert (tmp_path / "run/run.json").read_text() == record


def test_the_record_holds_what_was_really_trained(regression, workdir, tmp_path, caplog):
    train(regression, tmp_path)
    card = train(regression, tmp_path, settings=Settings(seed=7), steps=2, learning_rate=0.3)
    assert (card.settings.seed, card.settings.train.fit) == (0, regression(steps=4).settings)
    assert "No training was left to use the changed seed, train.fit.steps, train" in caplog.text

    card = train(regression, tmp_path, steps=8, learning_rate=0.01)
    assert card.settings.train.fit.learning_rate == 0.01
    was = {"train.fit.steps": 4, "train.fit.learning_rate": 0.02}
    assert card.changes == [{"stage": "fit", "step": 4, "was": was}]
    with pytest.raises(InputError, match="began with init_from=''"):
        Run(tmp_path, Settings(init_from=str(workdir)))


def test_an_unfinished_run_says_so_wherever_its_weights_go(regression, tmp_path, caplog):
    with pytest.raises(TrainingError):
        train(regression, tmp_path, nan_from=6, steps=12)
    load_weights(Settings, tmp_path).export(tmp_path / "early.npz")
    caplog.clear()
    identity = load_weights(Settings, tmp_path / "early.npz").identity
    assert "fit stage has reached step 4 of 12" in identity["model_unfinished"]
    assert identity["model_unfinished"] in caplog.text
    card = train(regression, tmp_path, steps=3)  # its owner decides that this is enough
    assert not card.unfinished and card.settings.train.fit.steps == 4


def test_format_1_tells_an_unfinished_run_by_its_missing_step(workdir):
    card = load_weights(Settings, workdir).card
    for stage, unfinished in ({"steps": 4}, True), ({"steps": 4, "step": 4}, False):
        assert bool(dataclasses.replace(card, stages={"fit": stage}).unfinished) == unfinished


def test_fine_tuning_says_whether_it_helped(regression, workdir, tmp_path, caplog, capsys):
    settings = Settings(init_from=str(workdir))
    card = train(regression, tmp_path / "good", settings=settings)
    before, after = (card.stages["fit"][f"{which}_validation"] for which in ("first", "best"))
    assert after < before and f"went from {before:.4g} to {after:.4g}" in capsys.readouterr().out
    train(regression, tmp_path / "bad", settings=settings, learning_rate=5.0)
    assert "Fine-tuning did not help the fit stage" in caplog.text


def test_a_bucket_is_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"gs:// .* gcsfuse"):
        Run(Path("gs://example/run"), Settings())
    with pytest.raises(InputError, match="s3://"):
        load_weights(Settings, "s3://example/run")
    assert not list(tmp_path.iterdir())


def test_lost_best_weights_give_one_message(regression, tmp_path):
    train(regression, tmp_path)
    shutil.rmtree(tmp_path / "fit/best")
    with pytest.raises(InputError, match="lost its checkpoint"):
        train(regression, tmp_path)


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
