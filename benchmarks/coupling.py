"""python -m benchmarks.coupling: what coupling a volume's levels gains, on synthetic storms."""

import numpy as np
import xarray as xr

import motion3d_jax
from precip_common.datasets import synthetic

STEPS, SHAPE, LEVELS, SEEDS = 16, (192, 192), 6, 4


def column(seed: int, wind: np.ndarray) -> xr.DataArray:
    """A storm that weakens with height, and whose levels also flicker, each in its own way."""
    rain = synthetic.storm(seed, 8 + STEPS, SHAPE, wind=wind)
    for level, its_wind in enumerate(wind):
        key = 100 * seed + level + 100
        own = synthetic.storm(key, 8 + STEPS, SHAPE, wind=its_wind, lifetime=4, cover=0.5)
        rain[:, level] *= (0.7 + 0.6 * np.tanh(own.values)) * np.exp(0.3 * level)
    return rain


def main() -> None:
    """Prints the wind's error over the rain, and the column maximum's bias at the last lead."""
    print("| shear per level | levels | wind error (m/s) | bias (%) |\n|---|---|---|---|")
    shipped = motion3d_jax.load()
    for shear in (0, 1, 3):
        wind = np.array([3, -2]) + shear * np.arange(LEVELS)[:, None] * np.array([0.8, 0.6])
        volumes = [column(seed, wind) for seed in range(SEEDS)]
        for name, coupled in (("independent", False), ("coupled", True)):
            model, squares, sums = (
                shipped.with_settings({"prediction.coupling": coupled}),
                [],
                np.zeros(2),
            )
            for rain in volumes:
                result = model.predict(rain[:8], STEPS)
                error = np.hypot(*(result[c] - rain.attrs[c][:, None, None] for c in "uv"))
                squares.append(float((error**2).where(rain[7] >= 0.5).mean()))
                known = result["level_precip_rate"][-1].notnull().all("z")
                last = result["precip_rate"][-1], rain[-1].max("z")
                sums += [float(frame.where(known).sum()) for frame in last]
            error, bias = np.sqrt(np.mean(squares)), 100 * (sums[0] / sums[1] - 1)
            print(f"| {shear} m/s | {name} | {error:.2f} | {bias:+.1f} |", flush=True)


if __name__ == "__main__":
    main()
