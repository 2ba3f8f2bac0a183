import dataclasses
import functools

import grain
import jax
import numpy as np
import pytest

from fadiff_jax import latents, losses, stages
from fadiff_jax.data import open_source
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import Settings
from precip_common import InputError
from precip_common.configs import sevir
from precip_common.settings import changed, from_config
from precip_common.training import memory
from precip_common.training.run import Run

KEY, RNG = jax.random.key(0), np.random.default_rng(0)


def random_like(shapes):
    def fill(a):
        return RNG.random(a.shape) < 0.9 if a.dtype == bool else RNG.random(a.shape).astype(a.dtype)

    return jax.tree.map(fill, shapes)


def setup(config, scaling):
    """Settings, model, the autoencoder's stage, its weights, and examples of the right shapes."""
    config.data.update(size=16, crop=0)
    settings = from_config(Settings, config)
    model, source = FADiff(settings.model, scaling), open_source(settings, settings.frames)
    stage = stages.autoencoder_stage(settings, model, source)
    coder = jax.tree.map(lambda a: (a - 0.5) / 4, random_like(jax.eval_shape(stage.init, KEY)))
    shapes = jax.eval_shape(
        functools.partial(latents.encode_window, model), coder, source.windows["train"][0]
    )
    examples = grain.MapDataset.source([random_like(shapes) for _ in range(3)])
    return settings, model, stage, coder, {"train": examples, "validation": examples}


@pytest.fixture(scope="module")
def paper():
    config = sevir.get_config("tiny")
    config.train.adversarial_start = 0.0
    return setup(config, Scaling((0, 255)))


@pytest.mark.slow
def test_the_autoencoder_on_many_devices(paper, check_stage):
    check_stage(paper[2])


@pytest.mark.slow
def test_the_denoiser_on_many_devices(paper, check_stage):
    settings, model, _, _, examples = paper
    cuda = check_stage(stages.denoiser_stage(settings, model, examples))
    assert "CustomSPMDPartitioning" in cuda  # cuDNN's attention, before it is cut for the devices


def test_an_adversarial_autoencoder_keeps_its_last_weights(paper):
    settings, model, stage, _, _ = paper
    plain = changed(settings, {"train.adversarial_weight": 0.0})
    assert stage.keep_latest
    assert not stages.autoencoder_stage(plain, model, open_source(plain, 12)).keep_latest


def test_a_denoiser_that_does_not_fit_is_refused_before_any_training(paper, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "device_limit", lambda: 18e9)
    monkeypatch.setattr(memory, "step_bytes", lambda steps: (1e9, 46e9))
    with pytest.raises(InputError, match=r"47 GB. Add --config.train.denoiser.remat=True"):
        stages.train(paper[0], Run(tmp_path, paper[0]))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_papers_stages_keep_few_activations(pretending):
    """JAX takes 18 GB of a 24 GB card. Half must stay free for the state and the block at work."""
    settings = changed(from_config(Settings, sevir.get_config()), {"data.synthetic": True})
    settings = changed(settings, {"data.windows": 1})
    model, source = FADiff(settings.model, Scaling((0, 255))), open_source(settings, 12)
    first = stages.autoencoder_stage(settings, model, source)
    second = stages.denoiser_stage(settings, model, stages._blanks(model, first, source))
    for stage in (first, second):
        count = stage.settings.batch
        batch = {name: np.stack([x] * count) for name, x in stage.train_data[0].items()}

        def saved(batch, stage=stage):
            return jax.vjp(lambda p: stage.loss(p, batch, KEY, 0)["loss"], stage.init(KEY))[1]

        with pretending("cuda"):
            arrays = jax.tree.leaves(jax.eval_shape(saved, batch | {"weight": np.ones(count)}))
        assert sum(x.size * x.dtype.itemsize for x in arrays) < 9e9


def test_missing_pixels_count_in_no_reconstruction(paper):
    settings, model, _, coder, _ = paper
    train = dataclasses.replace(settings.train, adversarial_weight=0.0)
    frames = np.zeros((3, 16, 16), "float32")
    frames[1, :4], frames[2] = np.nan, np.nan
    zeros = jax.tree.map(np.zeros_like, coder)  # decodes to 0, and dry is -1: an error of 1 a pixel
    terms = jax.jit(functools.partial(losses.autoencoder_loss, model, train))(
        zeros, {"frame": frames}, KEY, 0
    )
    np.testing.assert_allclose(terms["reconstruction"], [256, 192, 0])
    np.testing.assert_allclose(terms["kl"], 0)


def test_a_silent_denoiser_loses_the_noises_variance_on_known_cells_only(paper):
    _, model, _, _, examples = paper
    batch = examples["train"].batch(3)[0]
    batch["known"][2] = False
    zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(model.init, KEY))
    loss = jax.jit(functools.partial(losses.denoiser_loss, model))(zeros, batch, KEY, 0)["loss"]
    np.testing.assert_allclose(loss, [1, 1, 0], atol=0.25)
    assert loss[2] == 0
