import jax
import numpy as np
import pytest

from fadiff_jax.quantile import examples, losses, stages
from fadiff_jax.quantile.distribution import SEGMENTS, gather
from fadiff_jax.quantile.model import GUIDE, LEADS, Outlook, QuantileFADiff
from fadiff_jax.quantile.scene import MAPS, PLACES, RAIN
from fadiff_jax.settings import Settings
from precip_common.configs import nowcast
from precip_common.datasets.archive import open_archive
from precip_common.datasets.augment import dither
from precip_common.datasets.synthetic import storm
from precip_common.settings import from_config

SETTINGS = from_config(Settings, nowcast.get_config("tiny"))


@pytest.fixture(scope="module")
def drawn():
    """Examples of storms that only move."""

    def frozen(day):
        return storm(day, 18, (64, 64), wind=(20 / 3, 10 / 3), lifetime=np.inf, cover=0.6)

    archive = open_archive(SETTINGS.data, 10, synthetic=frozen)
    return examples.examples(archive.splits["train"], SETTINGS, 0)[:12]


def test_the_carried_frame_is_the_truth_of_rain_that_only_moves(drawn):
    points, crops = [], []
    for example in drawn:
        example = {name: x.astype("float32") for name, x in example.items()}
        departure = example["places"][:, PLACES["departure"]]
        inside = ((departure > 0.5) & (departure < 6.5)).all(-1)
        pair = example["carried"][inside, :, 0], RAIN.compress(example["truth"][inside])
        points.append(np.corrcoef(*map(np.ravel, pair))[0, 1])
        carried = example["crop_carried"][0, ..., 0].transpose(2, 0, 3, 1)
        crops.append(
            np.corrcoef(carried.ravel(), RAIN.compress(example["crop_truth"][0]).ravel())[0, 1]
        )
    assert np.nanmedian(points) > 0.9 and np.nanmedian(crops) > 0.9


def test_a_turned_example_keeps_its_places_on_its_maps_and_its_flow(drawn):
    example = drawn[0]
    for seed in range(8):
        turned = examples.turned(example, np.random.default_rng(seed))
        at, maps = turned["places"], turned["maps"][None]
        there = np.asarray(gather(maps, at[None, :, PLACES["arrival"]]))[0]
        moved = (at[:, PLACES["arrival"]] - at[:, PLACES["departure"]]) / at[
            :, PLACES["lead"], None
        ]
        np.testing.assert_allclose(np.median(moved - there[:, :2], 0), 0, atol=0.05)
        some = np.random.default_rng(seed).permutation(examples.POINTS)[: len(at)]
        before = gather(example["maps"][None].astype("float32"), example["places"][None, some, 4:6])
        cell = MAPS.index("cell")
        np.testing.assert_allclose(there[:, cell], before[0, :, cell], atol=0.01)


def test_dither_fills_each_class_and_leaves_dry_and_unknown_alone():
    rain = np.tile(np.array([0, np.nan, 1, 1.5, 2.25], "float32"), (2000, 1))
    spread = dither(rain, np.random.default_rng(0))
    np.testing.assert_array_equal(spread[:, :2], rain[:, :2])
    np.testing.assert_allclose(np.ptp(np.log(spread[:, 2:]), axis=0), np.log(1.5), rtol=0.01)


def test_members_that_are_all_twice_too_wet_lose_their_error_in_every_term():
    truth, cells = np.full((LEADS, 16, 16), 4, "float32"), (LEADS, 4, 4)
    guide = np.zeros((*cells, GUIDE), "float32")  # a dry forecast, so the sizes are the floors
    outlook = Outlook(None, np.zeros((len(SEGMENTS), *cells)), None, 0.2, None, guide)
    terms = losses.ensemble_terms(RAIN.compress(np.stack([2 * truth] * 8)), truth, outlook)
    expected = {"pixels": 2 * 4 / 0.1, "areas": 80, "total": 80, "peaks": 4 / 0.2, "spectrum": 0}
    assert jax.tree.map(float, terms) == pytest.approx(
        expected | {"outline": 0}, rel=1e-3, abs=1e-3
    )


@pytest.mark.slow
def test_the_quantiles_on_many_devices(drawn, check_stage):
    check_stage(stages.quantile_stage(SETTINGS, [drawn, drawn]))


@pytest.mark.slow
def test_the_denoiser_on_many_devices(drawn, check_stage):
    quantiles = jax.jit(QuantileFADiff(SETTINGS.model).init_quantiles)(jax.random.key(0))
    check_stage(stages.denoiser_stage(SETTINGS, [drawn, drawn], jax.device_get(quantiles)))
