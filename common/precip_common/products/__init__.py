"""What a forecaster takes from an ensemble: statistics, warnings, and series for places."""

from precip_common.products.ensemble import (
    accumulation,
    exceedance,
    matched_mean,
    mean,
    percentiles,
)
from precip_common.products.places import place_series, read_places
from precip_common.products.summary import summarise

__all__ = ["accumulation", "exceedance", "matched_mean", "mean", "percentiles"]
__all__ += ["place_series", "read_places", "summarise"]
