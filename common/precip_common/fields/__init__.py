"""Labelled arrays to plain ones, and back: values only, with no file access and no JAX."""

from precip_common.fields.field import Field, north_up, recent, to_field
from precip_common.fields.forecast import Band, Forecast, Map
from precip_common.fields.grid import Grid
from precip_common.fields.pysteps import from_pysteps, to_pysteps
from precip_common.fields.units import NO_ECHO, dbz_to_rate, rate_to_dbz

__all__ = ["NO_ECHO", "Band", "Field", "Forecast", "Grid", "Map", "north_up", "recent", "to_field"]
__all__ += ["dbz_to_rate", "from_pysteps", "rate_to_dbz", "to_pysteps"]
