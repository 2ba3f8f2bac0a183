"""Files to labelled arrays, and back. Imports no JAX."""

from precip_common.io.listing import list_files
from precip_common.io.netcdf import write_members, write_netcdf
from precip_common.io.opening import open_rain
from precip_common.io.readers.cf import with_grid_mapping

__all__ = ["list_files", "open_rain", "with_grid_mapping", "write_members", "write_netcdf"]
