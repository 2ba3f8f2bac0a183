"""`python -m edgegeo_jax.main --config=configs/downscale.py`"""

from edgegeo_jax import SYSTEM
from precip_common import cli

if __name__ == "__main__":
    cli.main(SYSTEM)
