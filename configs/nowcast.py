"""FADiff for any radar archive, with our additions on. The shipped weights' recipe.

    python -m fadiff_jax.main --config=configs/nowcast.py --config.data.path=DIR

docs/nowcast.md has its cost and its scores.
"""

from ml_collections import ConfigDict

from fadiff_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.data.update(size=160, crop=64, windows=2000)

    config.model.update(history=8, context=1, leads=12, first_guess=True, motion=True)
    config.model.autoencoder.update(kind="shuffle", width=24, blocks=1)
    config.model.denoiser.update(
        width=32, depth=1, heads=1, expansion=2, frequency="spectral", window=2, drop_path=0.0
    )

    short = {"schedule": "cosine", "betas": (0.9, 0.99), "clip": 1.0, "warmup": 30, "average": 0.99}
    config.train.adversarial_weight = 0.0  # calibration's spectrum term keeps the fine scales
    config.train.autoencoder.update(short, steps=2000, batch=16, learning_rate=4e-3)
    config.train.autoencoder.update(validate_every=1000, validation_examples=128)
    config.train.denoiser.update(short, steps=1200, batch=8, learning_rate=3e-3, weight_decay=0.01)
    config.train.denoiser.update(validate_every=400, validation_examples=128)
    config.train.calibration.update(short, steps=1000, batch=8, learning_rate=1.5e-3)
    config.train.calibration.update(validate_every=250, validation_examples=256)

    config.sampler.update(solver="angular", calls=2, tile=544, overlap=32)
    config.evaluation.update(cases=12, size=320, members=8, peers=True)

    if check_variant(variant):
        config.data.update(synthetic=True, size=32, crop=0, windows=64)
        config.model.update(history=4, leads=4)
        config.model.denoiser.update(width=16, depth=0)
        config.train.autoencoder.update(steps=200, batch=8, validation_examples=8)
        config.train.denoiser.update(steps=200, validation_examples=8)
        config.train.calibration.steps = 0
        config.evaluation.update(cases=2, size=32, members=4, peers=False)
    return config
