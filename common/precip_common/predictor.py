"""Labelled frames in, a labelled forecast out, around a system's one method on arrays."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ParamSpec, Protocol, Self

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields import Field, Forecast, Map, recent
from precip_common.fields.limits import check_load
from precip_common.io import with_grid_mapping
from precip_common.settings import SystemSettings
from precip_common.weights import Weights

Options = ParamSpec("Options")


class _Takes(Protocol[Options]):
    """Gives `predict` and `stream` the signature of a subclass's `forecast`."""

    def forecast(self, field: Field, /, *args: Options.args, **kw: Options.kwargs) -> Forecast: ...
    def read(self, rain: xr.DataArray) -> Field: ...
    def labelled(self, forecast: Forecast, whole: bool = ...) -> Iterator[xr.Dataset]: ...


class Predictor[S: SystemSettings](ABC):
    """Trained weights, ready to forecast. A subclass implements `forecast`."""

    def __init__(self, weights: Weights[S]) -> None:
        self.weights = weights

    @property
    def settings(self) -> S:
        """Those of the training, with any changes from `with_settings`."""
        return self.weights.card.settings

    def with_settings(self, changes: Mapping[str, Any]) -> Self:
        """The same model with other settings, as in `with_settings({"sampler.calls": 4})`."""
        other = copy.copy(self)
        other.weights = self.weights.with_settings(changes)
        return other

    @abstractmethod
    def forecast(self, field: Field, /, *args: Any, **options: Any) -> Forecast:
        """North-up arrays from the result of `read`. Its docstring describes the options."""

    def banded(self, field: Field, /, *args: Any, **options: Any) -> Forecast:
        """`forecast`, for a caller that takes its `parts`. A system may then hold less at once."""
        return self.forecast(field, *args, **options)

    def predict(
        self: _Takes[Options], rain: xr.DataArray, *args: Options.args, **kw: Options.kwargs
    ) -> xr.Dataset:
        """`forecast` of `rain`, labelled with the input's names, directions and place."""
        return next(self.labelled(self.forecast(self.read(rain), *args, **kw), whole=True))

    def stream(
        self: _Takes[Options], rain: xr.DataArray, *args: Options.args, **kw: Options.kwargs
    ) -> Iterator[xr.Dataset]:
        """`predict`, one member at a time."""
        return self.labelled(self.forecast(self.read(rain), *args, **kw))

    def read(self, rain: xr.DataArray) -> Field:
        """The checked frames that `forecast` takes, with notes on what lowers trust in them."""
        data = self.weights.card.trained_on
        if data.scale == "native" and rain.attrs.get("units") != data.units:
            raise InputError(
                f"This model forecasts {data.units}, and the input's units are "
                f"{rain.attrs.get('units')!r}. Give it {data.units}, or use a model of rain."
            )
        field = self._select(with_grid_mapping(rain))
        field.attrs.update(self.check_range(field))
        return field

    def check_range(self, field: Field) -> dict[str, str]:
        """Notes where the field's scales are outside training. Far outside, it refuses."""
        step = field.step if self.settings.leads else None
        return self.weights.card.trained_on.check_range(field.grid.spacing, step)

    def _select(self, rain: xr.DataArray) -> Field:
        history, scale = self.settings.history, self.weights.card.trained_on.scale
        return recent(rain, history, least=min(history, 2), quantity=scale)

    def labelled(self, forecast: Forecast, whole: bool = False) -> Iterator[xr.Dataset]:
        """A Dataset for each member of `forecast`, or one for the `whole` ensemble."""
        data, numbers, times = self.weights.card.trained_on, forecast.numbers, forecast.times

        def label(values: np.ndarray, **member: np.ndarray) -> xr.Dataset:
            rain = Map(values, member | {"time": times}, {"units": data.units})
            return forecast.dataset({data.quantity: rain} | forecast.maps, self.weights.identity)

        check_load((len(numbers) if whole and numbers is not None else 1, *forecast.shape))
        if numbers is None:
            return map(label, forecast.members)
        if whole:
            return iter([label(forecast.stacked(), member=numbers)])
        parts = zip(forecast.members, numbers[:, None], strict=True)
        return (label(values[None].copy(), member=number) for values, number in parts)
