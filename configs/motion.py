"""Motion for any archive of composites or volumes; the recipe of the shipped weights.

    python -m motion3d_jax.main --config=configs/motion.py --config.data.path=DIR

It takes some minutes of one CPU core. Expect the CSI of the best pysteps method over 16
steps, at a slightly lower MAE; docs/weights.md has the figures.
"""

from ml_collections import ConfigDict

from motion3d_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.data.size = 192
    config.quality.opening = 0  # it would remove small showers
    config.model.update(first_guess=True, evolution=True, levels=0, width=8, depth=2)
    config.train.update(loss="path", scales=1, beta=0.0)
    config.train.motion.update(
        steps=1000,
        learning_rate=3e-3,
        warmup=20,
        schedule="cosine",
        weight_decay=0.1,
        clip=1.0,
        average=0.99,
        validate_every=500,
        validation_examples=96,
        patience=0,
    )
    config.prediction.coupling = True
    config.evaluation.update(cases=16, size=320, scored=0, thresholds=(0.5, 2.0, 5.0))
    if check_variant(variant):
        config.data.update(synthetic=True, size=64)
        config.train.motion.update(
            steps=40, batch=4, warmup=5, validate_every=20, validation_examples=8
        )
        config.evaluation.update(cases=2, size=96)
    return config
