"""`python -m motion3d_jax.main --config=configs/motion.py`"""

from precip_common import cli

SYSTEM = cli.System("motion3d_jax", "motion", papers=("slovak",), options=("steps", "at"))

if __name__ == "__main__":
    cli.main(SYSTEM)
