"""Files to labelled fields to plain arrays, and back. Imports no JAX."""

from precip_common.fields.field import Field, north_up, recent, to_field
from precip_common.fields.grid import Grid
from precip_common.fields.listing import list_files
from precip_common.fields.opening import open_rain
from precip_common.fields.output import output_dataset, write_members, write_netcdf
from precip_common.fields.pysteps import from_pysteps, to_pysteps
from precip_common.fields.units import NO_ECHO, dbz_to_rate, rate_to_dbz

__all__ = [
    "NO_ECHO",
    "Field",
    "Grid",
    "dbz_to_rate",
    "from_pysteps",
    "list_files",
    "north_up",
    "open_rain",
    "output_dataset",
    "rate_to_dbz",
    "recent",
    "to_field",
    "to_pysteps",
    "write_members",
    "write_netcdf",
]
