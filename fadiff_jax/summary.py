"""The summary of a nowcast that is already a Dataset."""

from precip_common.products import summarise

__all__ = ["summarise"]
