"""Arrays that xarray reads on demand, without dask."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from precip_common.fields.limits import check_load

Keys = dict[str, slice | np.ndarray]


class _OnDemand(BackendArray):
    def __init__(self, sizes: Mapping[str, int], read: Callable[[Keys], np.ndarray]) -> None:
        self.dims, self.shape = tuple(sizes), tuple(sizes.values())
        self.dtype = np.dtype(np.float32)
        self.read = read

    def __deepcopy__(self, memo: Any) -> _OnDemand:
        return self  # it never changes

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._select)

    def _select(self, key: Sequence[Any]) -> np.ndarray:
        single = tuple(axis for axis, k in enumerate(key) if isinstance(k, int | np.integer))
        keys = [slice(k, k + 1) if axis in single else k for axis, k in enumerate(key)]
        shape = [len(np.arange(size)[k]) for size, k in zip(self.shape, keys, strict=True)]
        check_load(shape)
        if 0 in shape:
            return np.empty(shape, np.float32).squeeze(single)
        return self.read(dict(zip(self.dims, keys, strict=True))).squeeze(single)


def on_demand(
    sizes: Mapping[str, int],
    read: Callable[[Keys], np.ndarray],
    attrs: Mapping[Any, Any] | None = None,
    *,
    cache: bool = False,
) -> xr.Variable:
    """A float32 variable whose selections come from `read(a slice or indices per dimension)`.

    With `cache`, it keeps its values once all are read, and can be assigned to, like a variable
    from `xarray.open_dataset`.
    """
    data: Any = indexing.LazilyIndexedArray(_OnDemand(sizes, read))
    if cache:
        data = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(data))
    return xr.Variable(tuple(sizes), data, attrs)


def select(values: np.ndarray, keys: Keys) -> np.ndarray:
    """Indexes each axis by its own key."""
    for axis, key in enumerate(keys.values()):
        values = values[(slice(None),) * axis + (key,)]
    return values
