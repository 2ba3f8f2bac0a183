"""`python -m fadiff_jax.main --config=configs/nowcast.py`"""

from fadiff_jax import SYSTEM
from precip_common import cli

if __name__ == "__main__":
    cli.main(SYSTEM)
