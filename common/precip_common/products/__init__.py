"""What a forecaster takes from an ensemble."""

from precip_common.products.ensemble import accumulation, exceedance, matched_mean, mean

__all__ = ["accumulation", "exceedance", "matched_mean", "mean"]
