"""FADiff on SEVIR's VIL, with the paper's recipe: 6 frames in and 6 out, at 128 x 128.

    python -m fadiff_jax.main --config=configs/sevir.py [--config.data.path=DIR]

Without a path it prepares SEVIR from its public bucket. It needs a GPU or a TPU. The paper reports
a CSI of 0.6459 at 16 and 0.3536 at 133; we have not reproduced that.
"""

from ml_collections import ConfigDict

from fadiff_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())  # the defaults are the paper's
    config.data.update(dataset="sevir", windows=0)

    if check_variant(variant):
        config.data.update(synthetic=True, size=32, crop=32, windows=64)
        config.model.autoencoder.update(width=4, blocks=0)
        config.model.denoiser.update(width=32, depth=0, heads=2)
        config.train.discriminator_width = 4
        short = {"batch": 4, "learning_rate": 3e-3, "warmup": 10, "validation_examples": 4}
        config.train.autoencoder.update(short, steps=150)
        config.train.denoiser.update(short, steps=300)
        config.sampler.update(tile=32, overlap=8)
        config.evaluation.update(cases=2, size=32)
    return config
