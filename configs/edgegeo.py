"""EdgeGeoDiff at the paper's sizes, with its recipe and its 1500-step sampler.

    python -m edgegeo_jax.main --config=configs/edgegeo.py \
        --config.data.path=DIR --config.data.terrain_path=FILE

It takes 14,600 steps of the first stage and 500,000 of the U-Net, which the paper ran on one V100.
The paper reports a PSNR of 52.04 dB and an RMSE of 0.312 mm/h on data that is not public. We have
not trained this size. `:small` is the same recipe for 11 minutes of one CPU core.
docs/downscaling.md has its scores, and lists the ablations.
"""

from ml_collections import ConfigDict

from edgegeo_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())

    config.model.space = "relative"
    config.sampler.keyed = True

    if variant == "small":
        config.data.size = 32
        config.model.unet.update(width=16, multipliers=(1, 2, 2), blocks=1, attention_levels=1)
        config.model.unet.update(groups=4, geo_width=4)
        config.train.first.update(steps=6000, batch=16, learning_rate=3e-4, validate_every=2000)
        config.train.diffusion.update(steps=1500, batch=8, learning_rate=1e-3, validate_every=500)
        config.sampler.update(members=2, tile=32, overlap=16)
        config.evaluation.update(cases=16, size=32)
    if check_variant(variant, "small"):
        config.data.update(synthetic=True, size=32)
        config.model.chain_steps = 100
        config.model.unet.update(width=8, multipliers=(1, 1), blocks=1, attention_levels=0)
        config.model.unet.update(patch=2, groups=2, geo_width=4, geo_kernels=(3,))
        short = {"steps": 150, "batch": 8, "learning_rate": 3e-3, "validation_examples": 8}
        config.train.first.update(short)
        config.train.diffusion.update(short)
        config.evaluation.update(cases=2, size=32)
    return config
