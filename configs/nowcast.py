"""FADiff for any radar archive, with our additions on. The shipped weights' recipe.

    python -m fadiff_jax.main --config=configs/nowcast.py --config.data.path=DIR

It takes under an hour of one CPU core, and 3 GB of disk. `nowcast.py:tune` fine-tunes the shipped
weights in a ninth of the steps. docs/weights.md has the scores.
"""

from ml_collections import ConfigDict

from fadiff_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.data.update(size=256, crop=64, windows=5120)

    config.model.update(history=8, context=1, leads=12, horizon=36, quantiles=24, motion=True)
    config.model.denoiser.update(
        width=32, depth=0, heads=1, expansion=2, frequency="spectral", window=2, drop_path=0.0
    )

    short = {"schedule": "cosine", "betas": (0.9, 0.99), "clip": 1.0, "warmup": 50, "batch": 4}
    short |= {"validation_examples": 256}
    config.train.autoencoder.steps = 0
    config.train.quantiles.update(short, steps=18_000, learning_rate=3e-3, weight_decay=0.1)
    config.train.quantiles.update(validate_every=3000, average=0.999)
    config.train.denoiser.update(short, steps=2400, learning_rate=3e-3, weight_decay=0.01)
    config.train.denoiser.update(batch=2, validate_every=1200, validation_examples=96)
    config.train.denoiser.update(average=0.998, patience=0)

    config.train.spectrum_weight = 1.0

    config.sampler.update(solver="angular", calls=1, tile=384, overlap=32)
    config.evaluation.update(cases=12, size=320, members=8, peers=True)

    if variant == "tune":
        config.init_from, config.data.windows = "shipped", 768
        config.train.quantiles.update(steps=2000, learning_rate=1e-3, validate_every=500)
        config.train.quantiles.update(validation_examples=128, average=0.995)
        config.train.denoiser.update(steps=0, validation_examples=16)
        config.evaluation.peers = False

    if check_variant(variant, "tune"):
        config.data.update(synthetic=True, size=32, crop=16, windows=64)
        config.model.update(history=4, leads=4, horizon=6, quantiles=4)
        config.model.denoiser.width = 16
        config.train.quantiles.update(steps=200, learning_rate=1e-2, validation_examples=8)
        config.train.denoiser.update(steps=50, warmup=10, validation_examples=8)
        config.evaluation.update(cases=2, size=32, members=4, peers=False)
    return config
