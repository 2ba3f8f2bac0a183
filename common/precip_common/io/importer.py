"""`open_rain` as an importer, which pysteps finds by the entry point `pysteps.plugins.importer`."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np

from precip_common.errors import InputError
from precip_common.fields import to_pysteps
from precip_common.io.opening import open_rain


def import_precip_jax(
    filename: str | Path, **options: Any
) -> tuple[np.ndarray, None, dict[str, Any]]:
    """One frame (y, x) in mm/h or dBZ, no quality field, and the metadata, from any known format.

    The options of `open_rain` are passed on. Those of other importers, which a pystepsrc may hold,
    are ignored: the metadata states the unit of the result.
    """
    known = inspect.signature(open_rain).parameters
    rain = open_rain(filename, **{key: value for key, value in options.items() if key in known})
    if (frames := rain.sizes["time"] * rain.sizes.get("member", 1)) > 1:
        raise InputError(
            f"{filename} holds {frames} frames, and an importer gives one. "
            "Read them all with `to_pysteps(open_rain(FILE))`."
        )
    precip, metadata = to_pysteps(rain)
    return precip.reshape(precip.shape[-2:]), None, metadata
