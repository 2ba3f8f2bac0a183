"""SEVIR and CIKM, the two benchmarks of the FADiff paper. Importing this loads no heavy library."""

from importlib import import_module
from pathlib import Path

from fadiff_jax.datasets.benchmark import CIKM, DESCRIPTIONS, SEVIR, Benchmark, Description
from precip_common.settings import require_choice

__all__ = ["CIKM", "DESCRIPTIONS", "SEVIR", "Benchmark", "Description", "open_benchmark"]


def open_benchmark(name: str, path: str, frames: int, cache: Path, **protocol: object) -> Benchmark:
    """Windows of `frames` frames, from a copy in `cache` that is prepared on first use.

    `protocol` holds the keyword arguments of `sevir.load` or `cikm.load`.
    """
    require_choice("The benchmark", name, tuple(DESCRIPTIONS))
    return import_module(f"{__name__}.{name}").load(path, frames, Path(cache), **protocol)
