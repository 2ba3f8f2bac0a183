"""An ensemble's statistics as the variables of its summary file."""

from precip_common.fields import Forecast, Map
from precip_common.fields.times import seconds
from precip_common.fields.units import RATE
from precip_common.products.ensemble import Statistics, accumulation


def summary_maps(forecast: Forecast, statistics: Statistics) -> dict[str, Map]:
    """The mean, the matched mean, the accumulation and the exceedance, each (time, y, x)."""
    mean, step = statistics.mean(), float(seconds(forecast.times[0] - forecast.reference_time))
    rows = {
        "precip_rate": (statistics.matched_mean(), RATE, "probability-matched ensemble mean"),
        "mean_rate": (mean, RATE, "ensemble mean"),
        "accumulation": (accumulation(mean, step), "mm", "mean total since the reference time"),
    }
    for chance, threshold in zip(statistics.exceedance(), statistics.thresholds, strict=True):
        name = f"probability_{threshold:g}".replace(".", "p")
        rows[name] = chance, "1", f"share of members with at least {threshold:g} mm/h"
    return {
        name: Map(values, {"time": forecast.times}, {"units": units, "long_name": text})
        for name, (values, units, text) in rows.items()
    }
