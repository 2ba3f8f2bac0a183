"""FADiff on CIKM 2017's reflectivity at 3.5 km, with the paper's recipe: 6 frames in and 6 out.

    python -m fadiff_jax.main --config=configs/cikm.py --config.data.path=DIR

It needs a GPU or a TPU. The paper reports a mean CSI of 0.3425 over 10 to 40 dBZ; we have not
reproduced that.
"""

from ml_collections import ConfigDict

from precip_common.configs import sevir


def get_config(variant: str = "") -> ConfigDict:
    config = sevir.get_config(variant)  # the paper trains both alike
    config.data.dataset = "cikm"
    return config
