"""Scores that accumulate and merge, baselines, and the report with its figures.

`figures` and `report` import matplotlib, so import them by name where they are needed.
"""

import sys

from precip_common import products
from precip_common.fields.units import THRESHOLDS
from precip_common.verification.scores import Scores

__all__ = ["THRESHOLDS", "Scores", "products"]
sys.modules[f"{__name__}.products"] = products  # importable from here, as `os.path` is from `os`
