"""Which files a command may write, and how a set of them appears together or not at all."""

import contextlib
import functools
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from precip_common.cli.arguments import Request
from precip_common.errors import InputError
from precip_common.files import replacing
from precip_common.settings import RECORD

NETCDF, GEOTIFF = (".nc", ".nc4", ".cdf"), (".tif", ".tiff")
_OF_A_RUN = (RECORD, "report.html", "scores.json")


class Guard:
    """Knows the files that a command reads, under whatever names or links."""

    def __init__(self, request: Request, inputs: Sequence[str] | None) -> None:
        self.inputs = inputs
        self.named = {
            "the terrain": request.options.get("terrain"),
            "the weights": request.weights,
            "the file of places": request.places,
            "the overlay": request.overlay,
            "the training data": request.config.data.path,
            "the config": request.recipe.path,
        }

    @functools.cached_property
    def _roles(self) -> dict[tuple[int, int], str]:
        from precip_common.io import list_files

        files = [("one of the inputs", f) for f in (list_files(self.inputs) if self.inputs else ())]
        files += [(role, Path(name).expanduser()) for role, name in self.named.items() if name]
        return {_identity(file): role for role, file in files if file.exists()}

    def role(self, path: Path) -> str | None:
        """What `path` is, if it must stay."""
        if not path.exists():
            return None
        if path.is_dir():
            return "a folder"
        if path.name in _OF_A_RUN and path.with_name(RECORD).exists():
            return "part of a training run"
        return self._roles.get(_identity(path))

    def check(self, *paths: Path) -> None:
        """Refuses outputs that would replace something that must stay."""
        for path in paths:
            if role := self.role(path):
                raise InputError(
                    f"{path} is {role}, and would be replaced. Choose another --output."
                )


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def check_format(output: Path) -> None:
    """Refuses a forecast's name whose suffix promises something else."""
    if output.suffix.lower() not in NETCDF + GEOTIFF:
        raise InputError(
            f"--output={output} must name a NetCDF file or a GeoTIFF, such as forecast.nc or "
            "forecast.tif. The pictures and the viewer are written beside it."
        )


def check_export(request: Request, output: Path) -> None:
    """An export replaces nothing but an earlier export, and not the one that it is made from."""
    Guard(request, None).check(output)
    if output.exists() and output.stat().st_size:
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(output) as archive:
            if "record.npy" in archive.namelist():
                return
        raise InputError(f"{output} is no export, and would be replaced. Choose another --output.")


def check_report(request: Request, folder: Path) -> None:
    """Refuses a folder where a report would replace a run's own, or an input."""
    Guard(request, None).check(*(folder / name for name in _OF_A_RUN[1:]))


@contextlib.contextmanager
def together(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Hidden stand-ins, which replace `paths` once all are whole. The first does so last."""
    with contextlib.ExitStack() as stack:
        partials = [stack.enter_context(replacing(path)) for path in paths]
        try:
            yield partials
            for partial in partials:  # a full disk may only show now
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
        except OSError as error:
            raise InputError(
                f"Cannot write {paths[0]} and the files beside it: {error.strerror or error}. "
                "Choose a writable folder with enough space."
            ) from error
        except InputError as error:
            message = str(error)
            for partial, path in zip(partials, paths, strict=True):
                message = message.replace(partial.name, path.name)
            raise InputError(message) from error
