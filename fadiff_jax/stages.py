"""FADiff's training: the autoencoder, the denoiser and, as our addition, calibration."""

import dataclasses
import functools

import grain
import jax
import jax.numpy as jnp
import numpy as np

from fadiff_jax import latents, losses
from fadiff_jax.autoencoder import Discriminator, coders
from fadiff_jax.data import TrainingData, open_source
from fadiff_jax.guided import build
from fadiff_jax.model import FADiff
from fadiff_jax.scaling import Scaling
from fadiff_jax.settings import CHANNELS, FACTOR, Settings
from precip_common.backend import Params, on_devices
from precip_common.training.run import Run
from precip_common.training.stage import Stage

SCALE_FRAMES = 1000
Splits = dict[str, grain.MapDataset]


def train(settings: Settings, run: Run) -> None:
    """Fits the stages in order."""
    source = open_source(settings, settings.frames)
    run.describe(source.description)
    model = build(settings.model, Scaling(source.description.value_range))
    coder = run.fit(autoencoder_stage(settings, model, source))
    scale = run.constant("latent_scale", lambda: latent_scale(model, coder, source))
    model = dataclasses.replace(model, latent_scale=scale)
    recipe = settings.seed, dataclasses.replace(settings.data, crop=0), settings.model.motion
    examples = {
        split: latents.cached(model, coder, windows, run.workdir / "latents" / split, recipe)
        for split, windows in source.windows.items()
    }
    denoiser = run.fit(denoiser_stage(settings, model, examples))
    start = denoiser | {"decoder": coder["decoder"]}
    given = run.start.params if run.start else {}
    if "calibration" in given:  # fine-tuning keeps what calibration had added to those weights
        before = given["denoiser"] | {"decoder": given["autoencoder"]["decoder"]}
        start = jax.tree.map(
            lambda c, new, old: c + (new - old), given["calibration"], start, before
        )
    if settings.train.calibration.steps or "calibration" in given:
        run.fit(calibration_stage(settings, model, examples, start), warm_start=start)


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
    kind = losses.guided_loss if settings.model.first_guess else losses.denoiser_loss
    loss = functools.partial(kind, model)
    data = _crops(settings, examples, without=latents.PIXELS)
    return Stage("denoiser", settings.train.denoiser, model.init, loss, *data)


def calibration_stage(settings: Settings, model: FADiff, examples: Splits, start: Params) -> Stage:
    """Tunes the first guess, the network and the decoder together, for the sampler in use."""
    model = dataclasses.replace(model, remat=settings.train.calibration.remat)
    loss = functools.partial(losses.calibration_loss, model, settings.train, settings.sampler)
    data = _crops(settings, examples, without=("target", "target_std", "known"))
    return Stage("calibration", settings.train.calibration, lambda _: start, loss, *data)


def _crops(
    settings: Settings, examples: Splits, without: tuple[str, ...]
) -> list[grain.MapDataset]:
    """Training and validation data. Of a few random crops, one with more rain in its input wins."""

    def cut(example: latents.Example, rng: np.random.Generator) -> latents.Example:
        example = {name: x for name, x in example.items() if name not in without}
        if not settings.data.crop:
            return example
        side, latest = settings.data.crop // FACTOR, example.get("advected", example["past"])
        corners = rng.integers(latest.shape[1] - side + 1, size=(3, 2))
        windows = [(slice(y, y + side), slice(x, x + side)) for y, x in corners]
        middle = latest[len(latest) // 3, ..., 0].astype("float32")
        chances = np.array([middle[window].std() + 0.1 for window in windows], "float64")
        return latents.crop(example, *windows[rng.choice(3, p=chances / chances.sum())])

    train = examples["train"].shuffle(settings.seed).repeat()
    validation = examples["validation"].repeat(1 + 3 * bool(settings.data.crop))
    return [data.random_map(cut, seed=settings.seed) for data in (train, validation)]
