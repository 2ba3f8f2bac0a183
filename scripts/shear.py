"""Makes the data of `slovak.py:small`: coarser composites, and volumes with a known wind shear.

    python scripts/shear.py ARCHIVE OUTPUT

OUTPUT/composites has each file in means of 4 x 4 pixels, and OUTPUT/volumes a volume made from it.

Every level is the same real rain, a little weaker than the level below. The levels are aligned in
the first frame and then drift apart, evenly about the rain's own motion, in a random direction.
The attribute `shear` holds the (u, v) in m/s that each level adds to the one below.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import ndimage

from precip_common import open_rain, write_netcdf
from precip_common.datasets.cases import wettest
from precip_common.fields import Field, Grid, to_field
from precip_common.fields.field import ALL
from precip_common.fields.units import WET

FACTOR = 4  # rain then moves about a pixel per step, which a short training can learn
FRAMES, SIZE, LEVELS = 16, 160, 8
LEVEL_STEP = 1000.0  # metres
SHEAR = 2.0  # m/s per level: 14 m/s over the column, as on a day of organised storms
FADING = 0.8  # each level's share of the rain below it
LONGEST_STEP = 360.0  # seconds; at longer steps the levels would leave the window


def sheared(field: Field, shear: np.ndarray) -> xr.DataArray:
    """(time, z, y, x) in mm/h of the wettest `FRAMES` frames and `SIZE` pixels of a composite."""
    wet = np.convolve((field.values >= WET).sum((1, 2)), np.ones(FRAMES), "valid")
    field = field.part(slice(wet.argmax(), wet.argmax() + FRAMES))
    rows, columns = wettest(field, SIZE)
    corner, shape = (
        np.array([rows.start or 0, columns.start or 0]),
        field.part(ALL, rows, columns).grid.shape,
    )
    drift = np.array([-shear[1], shear[0]]) * field.step / field.grid.spacing

    def level(time: int, z: int) -> np.ndarray:
        offset = corner - time * (z - (LEVELS - 1) / 2) * drift
        return FADING**z * ndimage.affine_transform(
            field.values[time], np.eye(2), offset, shape, order=1, cval=np.nan
        )

    values = np.array([[level(time, z) for z in range(LEVELS)] for time in range(FRAMES)])
    leading = {"time": field.times, "z": LEVEL_STEP * np.arange(1, LEVELS + 1)}
    grid = Grid.local(shape, field.grid.spacing)
    return grid.label(values, leading, {"units": "mm h-1", "shear": shear}).rename("precip_rate")


def main(source: Path, target: Path) -> None:
    """Files that are too short, too slow or have a gap give no volume."""
    for seed, path in enumerate(sorted(source.glob("*.nc"))):
        rain = open_rain(path).load()
        means = rain.coarsen(y=FACTOR, x=FACTOR, boundary="trim").reduce(np.mean)
        rain = means.assign_attrs(rain.attrs)
        write_netcdf(rain, target / "composites" / path.name)
        steps = np.diff(rain["time"]) / np.timedelta64(1, "s")
        if len(steps) >= FRAMES and steps.max() <= LONGEST_STEP:
            angle = np.random.default_rng(seed).uniform(0, 2 * np.pi)
            volume = sheared(to_field(rain), SHEAR * np.array([np.cos(angle), np.sin(angle)]))
            write_netcdf(volume, target / "volumes" / path.name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
