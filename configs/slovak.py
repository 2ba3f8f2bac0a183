"""The altitude-wise 3D U-Net with the paper's data, sizes and recipe (arXiv 2603.13589).

    python -m motion3d_jax.main --config=configs/slovak.py --config.data.path=DIR

DIR holds the published `radar_files` and `metadata`, or any other radar files. The authors trained
on one 40 GB A100; a step takes about 15 TFLOP. Add --config.model.levels=1 with
--config.train.motion.batch=4 for their column-maximum baseline. The paper gives its scores only as
curves: the levels add a little recall and ETS after 30 minutes, and a growing positive bias. We
have not trained this config at full size.
"""

from ml_collections import ConfigDict

from motion3d_jax.settings import Settings
from precip_common.settings import check_variant, to_config


def get_config(variant: str = "") -> ConfigDict:
    config = to_config(Settings())
    if check_variant(variant):
        config.data.update(synthetic=True, size=32)
        config.model.update(levels=2, width=4, depth=2)
        config.train.scales = 3
        config.train.motion.update(
            steps=40, batch=4, learning_rate=2e-3, validate_every=20, validation_examples=8
        )
        config.evaluation.update(cases=2, size=96, scored=0)
    return config
