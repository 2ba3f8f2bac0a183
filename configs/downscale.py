"""EdgeGeoDiff for any radar archive, with our additions on. The shipped weights' recipe.

    python -m edgegeo_jax.main --config=configs/downscale.py \
        --config.data.path=DIR [--config.data.terrain_path=FILES]

It takes about 25 minutes of one CPU core. On three unseen days the shipped weights have 0.71 times
the CRPS and 0.83 times the RMSE of rain-conserving bicubic interpolation: see docs/downscaling.md.
"""

from ml_collections import ConfigDict

from edgegeo_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.data.update(size=96, terrain_dropout=0.2, halved_share=0.15, intensity_range=1.6)

    config.model.update(space="root", prediction="velocity", conserve=True)
    config.model.first.update(network="conserving", widths=(64, 64, 64, 64))
    config.model.unet.update(
        width=48, multipliers=(1, 1), blocks=1, attention_levels=0, dropout=0.0
    )
    config.model.unet.update(patch=4, local=True, geo_width=8, geo_kernels=(7,), edge_window=4)

    config.train.norm = 2
    config.train.first_loss.update(fft=0.0, haar=0.0, edge=0.0, relative=10.0, spread=0.4)
    short = {"batch": 8, "schedule": "cosine", "warmup": 50, "betas": (0.9, 0.99), "clip": 1.0}
    short |= {"weight_decay": 0.01, "average": 0.995, "validation_examples": 128}
    config.train.first.update(short, steps=4000, learning_rate=2e-3, validate_every=1000)
    config.train.diffusion.update(short, steps=2400, learning_rate=2e-3, validate_every=600)

    config.sampler.update(calls=3, members=8, tile=1024, overlap=64)
    config.evaluation.update(cases=12, size=320)

    if check_variant(variant):
        config.data.update(synthetic=True, size=32)
        config.model.first.widths = (16,)
        config.model.unet.update(width=24, multipliers=(1,), geo_kernels=(3,))
        config.train.first.update(steps=200, validation_examples=8)
        config.train.diffusion.update(steps=200, validation_examples=8)
        config.sampler.members = 4
        config.evaluation.update(cases=2, size=32)
    return config
