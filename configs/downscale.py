"""EdgeGeoDiff for any radar archive, with our additions on. The shipped weights' recipe.

    python -m edgegeo_jax.main --config=configs/downscale.py \
        --config.data.path=DIR [--config.data.terrain_path=FILES]

It takes about half an hour of one CPU core. docs/weights.md has the shipped weights' skill.
"""

from ml_collections import ConfigDict

from edgegeo_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.data.update(size=96, balance=0.4, terrain_dropout=0.2)
    config.data.update(halved_share=0.18, largest_cell=28_000.0, dithered_share=0.5)
    config.data.update(smoothed_share=0.1, accumulated_share=0.06)
    config.data.update(intensity_range=1.3, spacing_range=1.25)

    config.model.update(space="root", prediction="shortcut", conserve=True, quantiles=True, brief=1)
    config.model.first.update(network="conserving", widths=(64, 64, 64, 64), roughness=16)
    config.model.unet.update(network="gated", width=32, blocks=2, multipliers=(1,), patch=4)
    config.model.unet.update(attention_levels=0, dropout=0.0, edge_module=False)
    config.model.unet.update(geo_width=16, geo_kernels=(7,))

    config.train.norm = 2
    config.train.first_loss.update(fft=0.0, haar=0.0, edge=0.0, relative=10.0, spread=0.4)
    config.train.diffusion_loss.update(denoising=0.25, crps=12.0, texture=6.0, spectrum=0.15)
    config.train.diffusion_loss.update(quantiles=12.0, mean=20.0)
    short = {"batch": 8, "schedule": "cosine", "warmup": 50, "betas": (0.9, 0.99), "clip": 1.0}
    short |= {"weight_decay": 0.01, "average": 0.995, "validation_examples": 128}
    config.train.first.update(short, steps=8000, learning_rate=2e-3, validate_every=1000)
    config.train.diffusion.update(short, steps=3000, learning_rate=3e-3, validate_every=1000)

    config.sampler.update(calls=1, members=8, tile=1024, overlap=64)
    config.sampler.update(keyed=True, temperature=1.05, lifetime=6.0)
    config.evaluation.update(cases=12, size=320)

    if check_variant(variant):
        config.data.update(synthetic=True, size=32)
        config.model.first.widths = (16,)
        config.model.unet.update(width=24, blocks=1, geo_width=8, geo_kernels=(3,))
        config.train.first.update(steps=200, validation_examples=8)
        config.train.diffusion.update(steps=200, validation_examples=8)
        config.sampler.members = 4
        config.evaluation.update(cases=2, size=32)
    return config
