"""Whether one method beats another: a paired bootstrap over the cases that both forecast."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from precip_common.verification.frame import Sums
from precip_common.verification.scores import Scores, defined_mean
from precip_common.verification.tables import ideal, label

RESAMPLES = 1000
FEWEST_CASES = 5  # resamples of fewer say next to nothing
COMPARED = ("csi", "crps", "rmse", "ssim", "lpips_vgg", "spectral_distance")
CAPTION = "Differences, with 95 % intervals from resampling the cases"


def differences(
    scores: Mapping[str, Scores],
    by_case: Mapping[str, Sequence[Sums]],
    pairs: Iterable[tuple[str, str]],
) -> list[dict[str, Any]]:
    """A row for each pair of methods and each main score, pooled over the leads.

    The interval holds the central 95 % of the differences when cases are drawn with replacement,
    the same for both methods. A method is named as better if the interval excludes zero. Cases of
    one storm are not independent, and make the interval too narrow.
    """
    count = max(method.cases for method in scores.values())
    pairs = [pair for pair in pairs if all(scores[name].cases == count for name in pair)]
    if count < FEWEST_CASES:
        return []
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    repeats = np.vstack([np.ones(count), draws])  # the first row is the cases as they are
    names = {name for pair in pairs for name in pair}
    values = {name: _resampled(scores[name], by_case[name], repeats) for name in names}
    rows = []
    for first, second in pairs:
        for score in values[first]:
            gap = values[first][score] - values[second][score]
            if np.isnan(gap[0]):
                continue
            low, high = np.nanpercentile(gap[1:], [2.5, 97.5])
            higher, lower = (first, second) if low > 0 else (second, first)
            better = "unclear" if low <= 0 <= high else higher if ideal(score) else lower
            figures = {"difference": gap[0], "from": low, "to": high, "better": better}
            rows.append({"method": first, "minus": second, "score": label(score)} | figures)
    return rows


def _resampled(scores: Scores, cases: Sequence[Sums], repeats: np.ndarray) -> dict[str, np.ndarray]:
    """Each compared score for each row of `repeats` [resample, case]."""
    totals = {name: np.tensordot(repeats, [case[name] for case in cases], 1) for name in cases[0]}
    found = [scores.finish({n: x[row] for n, x in totals.items()}) for row in range(len(repeats))]
    values = {name: np.array([f[name] for f in found]) for name in COMPARED if name in found[0]}
    observed = ~np.isnan(np.array([f["pod"] for f in found]))  # as in the report's other tables
    values["csi"] = defined_mean(np.where(observed, values["csi"], np.nan).T)
    return values
