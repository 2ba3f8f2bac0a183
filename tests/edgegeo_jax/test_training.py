import runpy
from pathlib import Path

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from edgegeo_jax import stages
from edgegeo_jax.data import Pairs
from edgegeo_jax.grids import coarsen, repeat
from edgegeo_jax.model import EdgeGeoDiff, Guide, Scales
from edgegeo_jax.report import coarsened
from edgegeo_jax.settings import (
    Data,
    Denoiser,
    DiffusionLoss,
    First,
    FirstLoss,
    Model,
    Settings,
    Train,
)
from precip_common import InputError, write_netcdf
from precip_common.datasets.synthetic import storm
from precip_common.numerics import forms
from precip_common.settings import EvaluationSettings, TrainSettings

get_config = runpy.run_path(str(Path(__file__).parents[2] / "configs/edgegeo.py"))["get_config"]
BICUBIC = First("bicubic")
UNET = Denoiser(4, (1, 1), 1, 0, patch=2, local=True, geo_width=2, geo_kernels=())


@pytest.fixture(scope="module")
def examples():
    rng = np.random.default_rng(0)
    fine = rng.lognormal(size=(stages.MEASURED_EXAMPLES, 16, 16)).astype("float32")
    coarse = coarsen(fine)
    fine[:, :4, :4] = np.nan
    hills = rng.uniform(0, 900, (16, 16)).astype("float32")
    spacing = np.array([800, 600], "float32")
    return [
        {"coarse": cells, "fine": pixels, "elevation": hills, "spacing": spacing}
        for cells, pixels in zip(coarse, fine, strict=True)
    ]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three days of fine rain, coarse rain that is twice its mean, and terrain that shows it."""
    folder, first = tmp_path_factory.mktemp("pairs"), storm(0, 1, (48, 64), cover=0.7)
    for day in range(3):
        fine = storm(day, 2, (48, 64)).copy(data=np.repeat(first, 2, 0))
        write_netcdf(fine, folder / f"fine/{day}.nc")
        coarse = 2 * fine.coarsen(y=4, x=4).mean()
        write_netcdf(coarse[:1, ::-1].assign_attrs(fine.attrs), folder / f"coarse/{day}.nc")
    terrain = first[0, ::-1].drop_vars("time").rename("elevation").assign_attrs(units="m")
    write_netcdf(terrain, folder / "terrain.nc")
    return folder


def pairs_of(files, **options):
    return Pairs(Data(str(files / "fine"), size=16, **options))


def test_the_first_stage_on_many_devices(check_stage, examples):
    model, loss = Model(First("conserving", (4,), roughness=2)), FirstLoss(1, 1, 1, 1, 1, 1)
    settings = Settings(model=model, train=Train(first_loss=loss))
    check_stage(stages.first_stage(settings, Scales(peak=10), examples, examples))


@pytest.mark.slow
def test_the_diffusion_stage_on_many_devices(check_stage, examples, monkeypatch):
    monkeypatch.setattr(forms, "depthwise_by_slices", forms.depthwise_by_planes)  # as on a GPU
    model = Model(BICUBIC, UNET)
    check_stage(stages.diffusion_stage(Settings(model=model), Scales(10), {}, examples, examples))


@pytest.mark.slow
def test_the_shortcut_on_many_devices(check_stage, examples):
    gated = Denoiser(4, (1,), 1, 0, 0.0, 4, geo_encoder=False, network="gated")
    model = Model(BICUBIC, gated, (), True, "root", "shortcut", conserve=True, quantiles=True)
    settings = Settings(model=model, train=Train(diffusion_loss=DiffusionLoss(0, *[1] * 5)))
    check_stage(stages.diffusion_stage(settings, Scales(10), {}, examples, examples))


def test_the_papers_chain_ends_in_noise_even_in_a_downpour(examples):
    fine = np.array([row["fine"] for row in examples[:2]])
    fine[1] *= 60  # the scale is measured on the examples, which are light rain
    fine[1, 8, 8] = 600
    fine, leaks = np.nan_to_num(fine), {}
    for space in ("linear", get_config().model.space):
        model = EdgeGeoDiff(Model(BICUBIC, space=space))
        model = EdgeGeoDiff(model.settings, Scales(**stages.measure_scales(model, {}, examples)))
        frame = jax.jit(lambda coarse, m=model: m.frame(m.estimate({}, coarse, None)))
        state = np.abs(model.state(Guide(None, *frame(coarsen(fine)), None), fine))
        leaks[space] = state.max() * special.expit(model.target.schedule.chain()[0]) ** 0.5
        assert (state == model.space.bound).mean() < 0.005  # the scale does it, not the clipping
    assert leaks["linear"] > 2.5 and leaks["relative"] < 0.3


def test_the_small_variant_changes_only_sizes_and_steps():
    paper, small = (flatten_dict(get_config(name).to_dict()) for name in ("", "small"))
    sizes = "size width multipliers blocks attention_levels groups geo_width tile overlap cases"
    steps = "steps batch learning_rate validate_every members"
    assert {key[-1] for key in paper if paper[key] != small[key]} <= {*f"{sizes} {steps}".split()}
    assert small["model", "unet", "width"] >= 2 * small["model", "unet", "groups"]


def test_remat_recomputes_blocks_and_keeps_the_weights(examples):
    batch = {name: value[None] for name, value in examples[0].items()}
    key, params = jax.random.key(0), None
    for remat in (False, True):
        train = Train(diffusion=TrainSettings(remat=remat))
        settings = Settings(model=Model(BICUBIC, UNET), train=train)
        stage = stages.diffusion_stage(settings, Scales(), {}, examples, examples)
        params = params or jax.eval_shape(stage.init, key)
        program = jax.make_jaxpr(stage.loss)(params, batch, key, 0)
        assert any("prevent_cse" in step.params for step in program.eqns) == remat


def test_the_residual_is_standardised_over_observed_pixels(examples):
    model = EdgeGeoDiff(Model(BICUBIC))
    coarse, fine = (np.array([row[name] for row in examples]) for name in ("coarse", "fine"))
    residual = fine - np.asarray(jax.jit(model.estimate)({}, coarse, None).mean)
    scales = stages.measure_scales(model, {}, examples)
    assert scales["target"] == pytest.approx(np.sqrt(np.nanmean(residual**2)), rel=1e-4)
    assert stages.measure_peak(examples) == np.nanmax(fine)


def test_missing_truth_counts_in_no_loss(examples):
    settings = Settings(model=Model(BICUBIC))
    stage = stages.first_stage(settings, Scales(), examples, examples)
    batch = {"coarse": examples[0]["coarse"][None], "fine": np.full((1, 16, 16), np.nan)}
    batch["spacing"] = np.ones((1, 2))
    assert jax.jit(stage.loss)({}, batch, None, 0)["loss"] == 0


def test_terrain_shrinks_with_its_rain(files):
    pairs = pairs_of(files, terrain_path=str(files / "terrain.nc"), halved_share=0.5)
    rows = [pairs.examples("train", 0)[index] for index in range(24)]
    for row in rows:
        assert_allclose(row["elevation"], row["fine"], rtol=2e-3, atol=1e-4)
        assert_allclose(row["coarse"], coarsen(row["fine"]), rtol=1e-5)
    assert {row["spacing"][0] for row in rows} == {1000, 2000}
    assert pairs.description.pixel_size == (4000, 4000)


def test_terrain_keeps_its_bearings_and_other_windows_turn(tmp_path):
    eastward = np.broadcast_to(np.arange(1.0, 33), (1, 32, 32))
    for day in range(3):
        write_netcdf(
            rain := storm(day, 1, (32, 32)).copy(data=eastward), tmp_path / f"fine/{day}.nc"
        )
    terrain = rain[0].drop_vars("time").rename("elevation").assign_attrs(units="m")
    write_netcdf(terrain, path := tmp_path / "terrain.nc")
    examples = pairs_of(tmp_path, terrain_path=str(path), terrain_dropout=0.5).examples("train", 0)
    rows = [examples[index] for index in range(32)]
    seen = {(np.isfinite(r["elevation"]).all(), (np.diff(r["fine"]) > 0).all()) for r in rows}
    assert seen == {(True, True), (False, True), (False, False)}


@pytest.fixture(scope="module")
def classed(tmp_path_factory):
    """Three hours of white noise in the classes 2 and 3 mm/h."""
    folder, rng = tmp_path_factory.mktemp("classed"), np.random.default_rng(0)
    for day in range(3):
        rain = storm(day, 12, (48, 48)).copy(data=rng.integers(2, 4, (12, 48, 48)).astype(float))
        write_netcdf(rain, folder / f"fine/{day}.nc")
    return folder


@pytest.mark.parametrize(
    ("share", "least", "most"),
    [
        ("smoothed_share", 0.05, 0.37),
        ("accumulated_share", 0.12, 0.33),
        ("dithered_share", 0.5, 0.7),
    ],
)
def test_windows_stand_for_other_products(classed, share, least, most):
    examples = pairs_of(classed, **{share: 1.0}).examples("train", 0)
    for row in map(examples.__getitem__, range(8)):
        assert least < row["fine"].std() < most and len(np.unique(row["fine"])) > 2
        assert row["fine"].mean() == pytest.approx(2.5, abs=0.15)
        assert_allclose(row["coarse"], coarsen(row["fine"]), rtol=1e-5)


def test_cells_grow_up_to_the_largest(classed):
    pairs = pairs_of(classed, halved_share=1.0, largest_cell=17_000.0)
    examples = pairs.examples("train", 0)
    assert {4 * examples[index]["spacing"][0] for index in range(24)} == {8000, 12_000, 16_000}
    assert pairs.description.pixel_size == (4000, 16_000)


def test_validation_is_not_augmented(files):
    options = {"terrain_dropout": 1.0, "intensity_range": 3.0}
    pairs = pairs_of(files, terrain_path=str(files / "terrain.nc"), **options)
    assert np.isnan(pairs.examples("train", 0)[0]["elevation"]).all()
    row = pairs.examples("validation", 0)[0]
    assert_allclose(row["elevation"], row["fine"], rtol=2e-3, atol=1e-4)


def test_own_coarse_files_are_matched_by_place_and_time(files, caplog):
    pairs = pairs_of(files, coarse_path=str(files / "coarse"))
    assert "3 of 6 fine frames" in caplog.text
    for index in range(16):
        row = pairs.examples("train", 0)[index]
        assert_allclose(row["coarse"], 2 * coarsen(row["fine"]), rtol=2e-3, atol=1e-6)
    (frame,) = pairs.cases(1, EvaluationSettings())
    case = coarsened(frame, 32, *pairs.companions(frame))
    assert case.truth.shape == (1, 32, 32)
    assert_allclose(case.given.values, 2 * coarsen(case.truth), rtol=2e-3, atol=1e-6)
    assert_array_equal(np.isnan(case.truth), repeat(np.isnan(case.given.values)))


def test_pairs_that_do_not_match_are_refused(files, hills, tmp_path):
    with pytest.raises(InputError, match="no pairs"):
        pairs_of(files, coarse_path=str(files / "fine"))
    write_netcdf(hills[::2, ::2].rename("elevation"), tmp_path / "other.nc")
    with pytest.raises(InputError, match="No terrain"):
        pairs_of(files, terrain_path=str(tmp_path))
