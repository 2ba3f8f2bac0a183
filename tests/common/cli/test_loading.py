"""Which weights and settings a command uses, and where its report or export may go."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import motion3d_jax
from precip_common import InputError
from precip_common.cli import loading
from precip_common.cli.arguments import parse, parse_command
from precip_common.weights import load_weights

RECIPE = (Path(__file__).parents[3] / "configs/motion.py").read_text()


def request(line):
    return parse(motion3d_jax.SYSTEM, f"--config=configs/motion.py {line}".split())


def edit_recipe(line):
    Path("configs").mkdir(exist_ok=True)
    Path("configs/motion.py").write_text(RECIPE.replace("return config", f"{line}; return config"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Makes runs/motion a finished run of the shipped weights, with changes to its record."""
    monkeypatch.chdir(tmp_path)
    shipped = load_weights(motion3d_jax.SYSTEM.settings)
    monkeypatch.setattr(
        loading, "load_weights", lambda _, source: replace(shipped, source=str(source or "shipped"))
    )

    def make(**changes):
        done = {"stages": {"motion": {"steps": 9, "step": 9}}, "synthetic": False}
        Path("runs/motion").mkdir(parents=True, exist_ok=True)
        Path("runs/motion/run.json").write_text(json.dumps(shipped.record | done | changes))
        Path("runs/motion/report.html").write_text("its test")

    make()
    return make


def source(request):
    return loading.load_model(request).weights.source


@pytest.mark.parametrize("fault", [{"synthetic": True}, {"stages": {"motion": {"steps": 9}}}])
def test_only_a_finished_run_on_real_data_stands_in_unasked(run, fault, caplog):
    assert source(request("--mode=predict")) == "runs/motion"
    assert source(parse_command(["motion"])) == "shipped"
    run(**fault)
    assert source(request("--mode=predict")) == "shipped" and "--workdir=runs/motion" in caplog.text
    assert source(request("--mode=predict --workdir=runs/motion")) == "runs/motion"
    with pytest.raises(InputError, match="--workdir=runs/motion"):
        loading.export(request("--mode=export"))


@pytest.mark.parametrize("workdir", ["shipped", "runs/motion"])
def test_edits_to_the_config_file_are_used_or_refused(run, workdir):
    def settings(flags=""):
        return loading.load_model(request(f"--mode=predict --workdir={workdir} {flags}")).settings

    request("").recipe.record(Path("runs/motion"))
    edit_recipe("config.evaluation.cases = 77")
    assert settings().evaluation.cases == 77
    assert settings("--config.evaluation.cases=5").evaluation.cases == 5
    edit_recipe("config.model.history += 1")
    with pytest.raises(InputError, match=r"model\.history"):
        settings()


def test_a_runs_test_report_is_replaced_only_by_its_own_test(run):
    def folder(flags):
        return str(loading.report_folder(request(f"--mode=evaluate {flags}")))

    assert folder("") == folder("--config.evaluation.cases=1") == "runs/motion"
    assert request("--mode=evaluate --workdir a b").workdirs == [Path("a"), Path("b")]
    for other in ("--input=radar", "--config.data.path=other", "--workdir runs/motion other"):
        assert folder(other) == "report"
        with pytest.raises(InputError, match="training run"):
            folder(f"{other} --output=runs/motion")


def test_an_export_replaces_only_another_export(run):
    Path("radar.nc").write_text("precious")
    for _ in range(2):
        loading.export(request("--mode=export --output=mine.npz"))
    for flags in ("--output=radar.nc", "--output=mine.npz --workdir=mine.npz"):
        with pytest.raises(InputError, match="would be replaced"):
            loading.export(request(f"--mode=export {flags}"))
