import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgegeo_jax import stages
from edgegeo_jax.data import Pairs
from edgegeo_jax.grids import coarsen, repeat
from edgegeo_jax.model import EdgeGeoDiff, Scales
from edgegeo_jax.report import coarsened
from edgegeo_jax.settings import (
    Data,
    Denoiser,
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
    model, loss = Model(First("conserving", (4,))), FirstLoss(1, 1, 1, 1, 1, 1)
    settings = Settings(model=model, train=Train(first_loss=loss))
    check_stage(stages.first_stage(settings, Scales(peak=10), examples, examples))


def test_the_diffusion_stage_on_many_devices(check_stage, examples, monkeypatch):
    monkeypatch.setattr(forms, "depthwise_by_slices", forms.depthwise_by_planes)  # as on a GPU
    model = Model(BICUBIC, UNET)
    check_stage(stages.diffusion_stage(Settings(model=model), Scales(10), {}, examples, examples))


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
    residual = fine - np.asarray(jax.jit(model.estimate)({}, coarse).mean)
    scales = stages.measure_scales(model, {}, examples)
    assert scales["target"] == pytest.approx(np.sqrt(np.nanmean(residual**2)), rel=1e-4)
    assert stages.measure_peak(examples) == np.nanmax(fine)


def test_missing_truth_counts_in_no_loss(examples):
    settings = Settings(model=Model(BICUBIC))
    stage = stages.first_stage(settings, Scales(), examples, examples)
    batch = {"coarse": examples[0]["coarse"][None], "fine": np.full((1, 16, 16), np.nan)}
    assert jax.jit(stage.loss)({}, batch, None, 0)["loss"] == 0


def test_terrain_turns_and_shrinks_with_its_rain(files):
    pairs = pairs_of(files, terrain_path=str(files / "terrain.nc"), halved_share=0.5)
    rows = [pairs.examples("train", 0)[index] for index in range(24)]
    for row in rows:
        assert_allclose(row["elevation"], row["fine"], rtol=2e-3, atol=1e-4)
        assert_allclose(row["coarse"], coarsen(row["fine"]), rtol=1e-5)
    assert {row["spacing"][0] for row in rows} == {1000, 2000}
    assert pairs.description.pixel_size == (4000, 4000)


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
