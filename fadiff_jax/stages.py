"""The paper's training: the autoencoder, and then the denoiser."""

import dataclasses
import functools

import grain
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax import latents, losses
from fadiff_jax.autoencoder import Discriminator, coders
from fadiff_jax.data import TrainingData, open_source
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import CHANNELS, FACTOR, Settings
from precip_common.backend import Params, on_devices
from precip_common.errors import InputError
from precip_common.training.run import Run
from precip_common.training.stage import Stage

SCALE_FRAMES = 1000
Splits = dict[str, grain.MapDataset]


def train(settings: Settings, run: Run, kind: type[FADiff] = FADiff) -> None:
    """Fits the stages in order. `kind` may be a subclass with another denoiser."""
    if settings.model.first_guess or settings.train.calibration.steps:
        raise InputError(
            "Models with a first guess or a calibration stage only predict. Train configs/"
            "nowcast.py in a new --workdir; --config.init_from=shipped fine-tunes it."
        )
    if settings.train.quantiles.steps:
        raise InputError("train.quantiles.steps needs model.quantiles, as in configs/nowcast.py.")
    source = open_source(settings, settings.frames)
    run.describe(source.description)
    model = kind(settings.model, Scaling(source.description.value_range))
    first = autoencoder_stage(settings, model, source)
    run.check_memory(lambda: denoiser_stage(settings, model, _blanks(model, first, source)))
    coder = run.fit(first)
    scale = run.constant("latent_scale", lambda: latent_scale(model, coder, source))
    model = dataclasses.replace(model, latent_scale=scale)
    recipe = settings.seed, dataclasses.replace(settings.data, crop=0), run.content
    examples = {
        split: latents.cached(model, coder, windows, run.workdir / "latents" / split, recipe)
        for split, windows in source.windows.items()
    }
    run.fit(denoiser_stage(settings, model, examples))


def autoencoder_stage(settings: Settings, model: FADiff, source: TrainingData) -> Stage:
    """The frame autoencoder, with its discriminator."""
    train = settings.train

    def init(key: jax.Array) -> Params:
        encoder, decoder = coders(settings.model.autoencoder, jnp.float32)
        frames, cells = jnp.zeros((1, 2 * FACTOR, 2 * FACTOR, 1)), jnp.zeros((1, 2, 2, CHANNELS))
        parts = {"encoder": (encoder, frames), "decoder": (decoder, cells)}
        modules = parts | {"discriminator": (Discriminator(train.discriminator_width), frames)}
        return {
            name: module.init(jax.random.fold_in(key, index), example)["params"]
            for index, (name, (module, example)) in enumerate(modules.items())
            if name in parts or train.adversarial_weight
        }

    model = dataclasses.replace(model, remat=train.autoencoder.remat)
    frames = {split: data.map(lambda x: {"frame": x}) for split, data in source.frames.items()}
    return Stage(
        "autoencoder",
        train.autoencoder,
        init,
        functools.partial(losses.autoencoder_loss, model, train),
        frames["train"],
        frames["validation"],
        monitor="reconstruction",
        keep=lambda params: {name: params[name] for name in ("encoder", "decoder")},
        keep_latest=bool(train.adversarial_weight),  # which trades some L2 for sharpness
    )


def latent_scale(model: FADiff, coder: Params, source: TrainingData) -> float:
    """One over the latents' standard deviation."""
    frames = source.frames["train"][:SCALE_FRAMES].batch(20)
    encoded = on_devices(
        jax.jit(lambda params, x: model.encode(params, x)[0]),
        coder,
        map(model.scaling.compress, frames),
    )
    return float(1 / max(np.std(list(encoded), dtype="float64"), 1e-3))


def denoiser_stage(settings: Settings, model: FADiff, examples: Splits) -> Stage:
    """FAHT-Net, on cached latents."""
    model = dataclasses.replace(model, remat=settings.train.denoiser.remat)
    loss = functools.partial(losses.denoiser_loss, model)
    data = _crops(settings, examples)
    return Stage("denoiser", settings.train.denoiser, model.init, loss, *data)


def _blanks(model: FADiff, autoencoder: Stage, source: TrainingData) -> Splits:
    """Examples with the shapes that the trained autoencoder will give."""
    coder = jax.eval_shape(autoencoder.init, jax.random.key(0))
    encode = functools.partial(latents.encode_window, model)
    shapes = jax.eval_shape(encode, coder, source.windows["train"][0])
    blank = {name: np.zeros(x.shape, x.dtype) for name, x in shapes.items()}
    return dict.fromkeys(source.windows, grain.MapDataset.source([blank]))


def _crops(settings: Settings, examples: Splits) -> list[grain.MapDataset]:
    """Training and validation data. Of a few random crops, one with more rain in its input wins."""

    def cut(example: latents.Example, rng: np.random.Generator) -> latents.Example:
        if not settings.data.crop:
            return example
        side, latest = settings.data.crop // FACTOR, example["past"]
        corners = rng.integers(latest.shape[1] - side + 1, size=(3, 2))
        windows = [(slice(y, y + side), slice(x, x + side)) for y, x in corners]
        middle = latest[len(latest) // 3, ..., 0].astype("float32")
        chances = np.array([middle[window].std() + 0.1 for window in windows], "float64")
        return latents.crop(example, *windows[rng.choice(3, p=chances / chances.sum())])

    train = examples["train"].shuffle(settings.seed).repeat()
    validation = examples["validation"].repeat(1 + 3 * bool(settings.data.crop))
    return [data.random_map(cut, seed=settings.seed) for data in (train, validation)]
