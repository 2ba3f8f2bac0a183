"""FADiff on SEVIR's VIL, with the paper's recipe: 6 frames in and 6 out, at 128 x 128.

    python -m fadiff_jax.main --config=configs/sevir.py [--config.data.path=DIR]

Without a path it prepares SEVIR from its public bucket. It needs a TPU, or a GPU with 24 GB. The
paper reports a CSI of 0.6459 at 16 and 0.3536 at 133; we have not reproduced that.

`sevir.py:small` is the same model, losses and sampler at a size for a CPU. docs/fadiff.md has its
cost and its scores on a radar archive.
"""

from ml_collections import ConfigDict

from fadiff_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())  # the defaults are the paper's
    config.data.update(dataset="sevir", windows=0)
    config.train.autoencoder.remat = config.train.denoiser.remat = True  # to fit 24 GB

    if check_variant(variant, "small"):
        config.data.update(synthetic=True, size=32, crop=32, windows=64)
        config.model.autoencoder.update(width=4, blocks=0)
        config.model.denoiser.update(width=32, depth=0, heads=2)
        config.train.discriminator_width = 4
        short = {"batch": 4, "learning_rate": 3e-3, "warmup": 10, "validation_examples": 4}
        config.train.autoencoder.update(short, steps=150, remat=False)
        config.train.denoiser.update(short, steps=300, remat=False)
        config.sampler.update(tile=32, overlap=8)
        config.evaluation.update(cases=2, size=32)
    elif variant == "small":
        config.data.update(size=32, windows=16_000)
        # A convolution carries the past one frame a block, and attention is slow to learn that.
        config.model.update(history=3, context=3, leads=3)
        config.model.denoiser.update(width=48, depth=2, heads=1, expansion=2, drop_path=0.0)
        # At a power of 2, each of GroupNorm's groups would be a single channel.
        config.model.autoencoder.update(width=12, blocks=0)
        config.train.update(discriminator_width=6, adversarial_start=0.9)
        brief = {"schedule": "cosine", "learning_rate": 3e-3, "warmup": 50, "remat": False}
        config.train.autoencoder.update(brief, steps=4000, batch=8, average=0.995)
        config.train.autoencoder.update(validate_every=1000, validation_examples=64)
        config.train.denoiser.update(brief, steps=30_000, batch=12, average=0.999)
        config.train.denoiser.update(validate_every=3000, validation_examples=480)
        config.sampler.update(tile=32, overlap=16)
        config.evaluation.update(cases=24, size=64, members=8, thresholds=(0.5, 2.0, 5.0))
    return config
