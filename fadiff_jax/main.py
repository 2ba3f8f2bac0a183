"""`python -m fadiff_jax.main --config=configs/nowcast.py`"""

from precip_common import cli

SYSTEM = cli.System(
    "fadiff_jax", "nowcast", papers=("sevir", "cikm"), options=("steps", "members", "seed", "at")
)

if __name__ == "__main__":
    cli.main(SYSTEM)
