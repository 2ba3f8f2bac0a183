"""`python -m edgegeo_jax.main --config=configs/downscale.py`"""

from precip_common import cli

SYSTEM = cli.System(
    "edgegeo_jax", "downscale", papers=("edgegeo",), options=("members", "seed", "terrain", "at")
)

if __name__ == "__main__":
    cli.main(SYSTEM)
