"""`open_rain` as an importer, which pysteps finds by the entry point `pysteps.plugins.importer`."""

import inspect
from pathlib import Path
from typing import Any

from precip_common.errors import InputError
from precip_common.fields import pysteps2, to_pysteps
from precip_common.io.opening import open_rain


def import_precip_jax(filename: str | Path, **options: Any) -> Any:
    """One frame (y, x) in mm/h or dBZ, no quality field, and the metadata, from any known format.

    pysteps 2 gets the same as a Dataset. The options of `open_rain` are passed on. Those of other
    importers, which a pystepsrc may hold, are ignored: the metadata states the unit of the result.
    """
    known = inspect.signature(open_rain).parameters
    rain = open_rain(filename, **{key: value for key, value in options.items() if key in known})
    if (frames := rain.sizes["time"] * rain.sizes.get("member", 1)) > 1:
        raise InputError(
            f"{filename} holds {frames} frames, and an importer gives one. "
            "Read them all with `to_pysteps(open_rain(FILE))`."
        )
    precip, metadata = to_pysteps(rain)
    frame = precip.reshape(precip.shape[-2:])
    return pysteps2.to_dataset(frame, metadata) if pysteps2.installed() else (frame, None, metadata)
