"""Scores that accumulate and merge, ensemble products, baselines, figures and the report.

`figures` and `report` import matplotlib, so import them by name where they are needed.
"""

from precip_common.verification.scores import THRESHOLDS, Scores

__all__ = ["THRESHOLDS", "Scores"]
