"""`python -m motion3d_jax.main --config=configs/motion.py`"""

from motion3d_jax import SYSTEM
from precip_common import cli

if __name__ == "__main__":
    cli.main(SYSTEM)
