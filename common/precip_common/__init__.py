"""What the three systems share: radar files, training, diffusion and verification."""

from typing import TYPE_CHECKING, Any

from precip_common.errors import InputError

if TYPE_CHECKING:
    from precip_common.datasets.sample import open_sample
    from precip_common.io import open_rain, write_netcdf

__all__ = ["InputError", "open_rain", "open_sample", "write_netcdf"]


def __getattr__(name: str) -> Any:
    """Imports xarray on first use, which keeps `--help` quick."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "datasets.sample" if name == "open_sample" else "io"
    return getattr(import_module(f"{__name__}.{module}"), name)
