"""How the first stage's error relates to the terrain factors (section 4.4.2)."""

import numpy as np

from edgegeo_jax.settings import TERRAIN_FACTORS
from edgegeo_jax.terrain import terrain_factors
from precip_common.errors import require

PIXELS_PER_FIELD = 2000
FOREST_PIXELS = 50_000


def terrain_pixels(
    residual: np.ndarray, elevation: np.ndarray, spacing: tuple[float, float], seed: int
) -> np.ndarray:
    """(pixel, 8): the seven factors and `residual`, at random pixels where all are known."""
    factors = terrain_factors(elevation, np.array(spacing, "float32"))
    table = np.stack([*(np.asarray(factors[name]) for name in TERRAIN_FACTORS), residual], -1)
    table = table[np.isfinite(table).all(-1)]
    return table[np.random.default_rng(seed).permutation(len(table))[:PIXELS_PER_FIELD]]


def terrain_table(pixels: np.ndarray, forest: bool) -> list[dict[str, object]]:
    """Each factor's Pearson correlation with the residual and, with `forest`, its importance.

    A forest's importances add up to 1 even if it has learnt nothing, and they favour factors with
    many distinct values. The last row gives its R^2 on pixels that a tree did not see: near or
    below 0, the importances mean nothing.
    """
    factors, residual = pixels[:, :-1], pixels[:, -1]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant factor has no correlation
        signed, size = (np.corrcoef(factors.T, r)[-1, :-1] for r in (residual, np.abs(residual)))
    rows: list[dict[str, object]] = [
        {"factor": name, "correlation": float(r), "correlation with the size": float(s)}
        for name, r, s in zip(TERRAIN_FACTORS, signed, size, strict=True)
    ]
    if not forest:
        return rows
    ensemble = require("sklearn.ensemble", "analysis", "scikit-learn")
    step = len(pixels) // FOREST_PIXELS + 1
    trees = ensemble.RandomForestRegressor(50, min_samples_leaf=20, oob_score=True, random_state=0)
    trees.fit(factors[::step], residual[::step])
    for row, importance in zip(rows, trees.feature_importances_, strict=True):
        row["importance"] = float(importance)
    return [*rows, {"factor": "the forest's out-of-bag R²", "importance": float(trees.oob_score_)}]
