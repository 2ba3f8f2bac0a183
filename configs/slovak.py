"""The altitude-wise 3D U-Net with the paper's data, sizes and recipe (arXiv 2603.13589).

    python -m motion3d_jax.main --config=configs/slovak.py --config.data.path=DIR

DIR holds the published `radar_files` and `metadata`, or any other radar files. The authors trained
on one 40 GB A100; a step takes about 15 TFLOP. Add --config.model.levels=1 with
--config.train.motion.batch=4 for their column-maximum baseline. The paper gives its scores only as
curves: the levels add a little recall and ETS after 30 minutes, and a growing positive bias. We
have not trained this config at full size.

`slovak.py:small` is the same network and loss at a size that learns in 9 minutes of one CPU core,
on pixels of about 4 km such as scripts/shear.py makes. docs/motion.md has its scores.
"""

from ml_collections import ConfigDict

from motion3d_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    config.train.motion.remat = True  # or else the batch keeps 28 GB of activations
    if variant == "small":
        config.data.update(size=32, leads=8)
        config.quality.opening = 0  # composites come cleaned
        config.model.update(history=4, width=8, depth=1)
        config.train.scales = 3
        config.train.motion.update(
            steps=2500,
            learning_rate=7e-4,
            decay=0.88,
            validate_every=250,
            validation_examples=256,
            remat=False,
        )
        config.evaluation.update(cases=32, size=96, scored=64)
    if check_variant(variant, "small"):
        config.data.update(synthetic=True, size=32)
        config.model.update(levels=2, width=4, depth=2)
        config.train.scales = 3
        config.train.motion.update(
            steps=40, batch=4, learning_rate=2e-3, validate_every=20, validation_examples=8
        )
        config.train.motion.remat = False
        config.evaluation.update(cases=2, size=96, scored=0)
    return config
