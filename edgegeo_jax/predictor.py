"""Coarse rain to fine rain: the options, the notes on trust, and the passes in their order."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import xarray as xr

from edgegeo_jax import cascade
from edgegeo_jax.elevation import Elevation, Terrain
from edgegeo_jax.grids import CEILING
from edgegeo_jax.model import EdgeGeoDiff, Scales
from edgegeo_jax.passes import Pass
from edgegeo_jax.settings import FACTOR, Sampler, Settings
from precip_common.errors import InputError
from precip_common.fields import Field, Forecast, Grid, to_field
from precip_common.fields.description import SERVED_FACTOR
from precip_common.fields.field import checked
from precip_common.fields.limits import check_map
from precip_common.predictor import Predictor
from precip_common.settings import require_count
from precip_common.weights import Weights

VALUES_AT_ONCE = 2**26  # of the members that are drawn together, and share their first stage
log = logging.getLogger(__name__)


class Downscaler(Predictor[Settings]):
    """Refines rain 2 to 16 times along each side. `edgegeo_jax.load` makes one.

    `model` and `params` are what `cascade.draw_member` takes.
    """

    def __init__(self, weights: Weights[Settings]) -> None:
        super().__init__(weights)
        # On a device once, since the paper's weights take longer to send than a few calls to run.
        self.params = jax.device_put({"first": {}} | weights.params, jax.local_devices()[0])

    @property
    def model(self) -> EdgeGeoDiff:
        """The networks as pure functions."""
        settings, constants = self.settings, self.weights.card.constants
        scales = Scales(constants["peak"], **constants["scales"])
        return EdgeGeoDiff(settings.model, scales, temperature=settings.sampler.temperature)

    def _select(self, rain: xr.DataArray) -> Field:
        return checked(to_field(rain))

    def forecast(
        self,
        field: Field,
        terrain: Terrain | None = None,
        members: int | None = None,
        seed: int = 0,
        calls: int | None = None,
        factor: int = FACTOR,
    ) -> Forecast:
        """`precip_rate` (member, time, y, x) in mm/h, for every time of the input.

        Args:
            field: a volume gives its column maximum. If it has members, each gives the member of
                the same number.
            terrain: elevation in metres, as an array or a file, in any projection.
            members: the ensemble's size; `sampler.members` by default. 0 gives the first stage
                alone, which adds no member axis.
            seed: with a member's number and the valid times, it decides that member's noise.
            calls: of the denoiser per field; `sampler.calls` by default. 0 is the paper's chain.
            factor: how many times finer each side becomes, from 2 to 16.
        """
        count = self.settings.sampler.members if members is None else members
        for name, value in (("members", count), ("seed", seed), ("calls", calls or 0)):
            require_count(name, value, 0)
        notes = self._check_factor(field.grid, factor)
        grid, coarse = field.grid.refined(factor), field.column
        if (extreme := int((coarse > CEILING).sum())) > 0:
            notes["above_ceiling"] = (
                f"{extreme} cell(s) exceed {CEILING:g} mm/h, which is hail or clutter. They are "
                "kept as they are, with no detail."
            )
        for note in notes.values():
            log.warning(note)
        elevation = self.elevation(terrain, grid) if count else None
        sampler = self._sampler(calls)
        if field.members is None:
            labels = np.arange(count) if count else None
            size = max(VALUES_AT_ONCE // (max(factor, FACTOR) ** 2 * coarse.size), 1)
            groups = [(coarse, range(count)[k : k + size]) for k in range(0, count or 1, size)]
        else:
            # Members of different rain have no quantiles to share.
            labels, sampler = field.members, dataclasses.replace(sampler, coupled=False)
            if members and members != len(labels):
                log.warning("The input has %d members, and so has the output.", len(labels))
            numbered = labels.dtype.kind in "iu" and labels.min() >= 0
            numbers = labels.tolist() if numbered else range(len(labels))
            groups = [(x, range(k, k + bool(count))) for x, k in zip(coarse, numbers, strict=True)]

        def draw() -> Iterator[np.ndarray]:
            for frames, group in groups:
                refine = self._refiner(elevation, grid.spacing, group, seed, sampler, factor)
                fine = np.empty((len(group) or 1, len(frames), *grid.shape), "float32")
                for index, time in enumerate(field.times):
                    fine[:, index] = refine(frames[index], time)
                yield from fine

        notes["terrain"] = "none" if elevation is None else "used"
        return Forecast(field, grid, field.times, draw(), labels, attrs=notes)

    def refine(
        self,
        coarse: np.ndarray,
        elevation: np.ndarray | None,
        spacing: tuple[float, float],
        members: Sequence[int],
        *,
        seed: int = 0,
        time: np.datetime64 | None = None,
        calls: int | None = None,
        factor: int = FACTOR,
    ) -> np.ndarray:
        """One north-up map to (member, y, x); with no `members`, to the first stage's (1, y, x).

        `elevation` and `spacing` are the fine grid's.
        """
        sampler = self._sampler(calls)
        return self._refiner(elevation, spacing, members, seed, sampler, factor)(coarse, time)

    def _sampler(self, calls: int | None) -> Sampler:
        sampler = self.settings.sampler
        return sampler if calls is None else dataclasses.replace(sampler, calls=calls)

    def _refiner(
        self,
        elevation: np.ndarray | None,
        spacing: tuple[float, float],
        members: Sequence[int],
        seed: int,
        sampler: Sampler,
        factor: int,
    ) -> Callable[[np.ndarray, np.datetime64 | None], np.ndarray]:
        """`refine` for one frame after another. In a second pass each member has its own input."""
        make, passes = functools.partial(Pass, self.model, self.params, sampler, seed), []
        for index, (given, kept) in enumerate(cascade.plan(factor)):
            drawn, ground = FACTOR * given, None
            if elevation is not None:
                ground = np.asarray(cascade.resample(elevation, factor, drawn))
            pixel = spacing[0] * factor / drawn, spacing[1] * factor / drawn
            groups = [[k] for k in members] if index and members else [members]
            passes.append(([make(index, group, ground, pixel) for group in groups], drawn, kept))

        def refine(coarse: np.ndarray, time: np.datetime64 | None) -> np.ndarray:
            rain = coarse[None]
            for runs, drawn, kept in passes:
                pairs = zip(runs, rain, strict=True)
                parts = [cascade.rebin(run(cells, time), drawn, kept) for run, cells in pairs]
                rain = np.concatenate(parts) if len(parts) > 1 else parts[0]
            return rain

        return refine

    def _check_factor(self, grid: Grid, factor: int) -> dict[str, str]:
        """A note if a second pass starts from cells below those of training. Far below, refuses."""
        given = cascade.plan(factor)[-1][0]
        check_map(*(FACTOR * given * side for side in grid.shape))
        cell, least = min(grid.spacing) / given, self.weights.card.trained_on.pixel_size[0]
        if given == 1 or cell >= 0.99 * least:
            return {}
        text = (
            f"With a factor of {factor}, cells of {cell:.4g} m are refined on the way, and the "
            f"model was trained on cells from {least:.4g} m."
        )
        if cell < 0.99 * least / SERVED_FACTOR:
            raise InputError(f"{text} Choose a smaller factor, or train on finer rain.")
        return {"outside_training_range": text}

    def elevation(self, terrain: Terrain | None, grid: Grid) -> np.ndarray | None:
        """`terrain` on the output's grid, or None if there is none or the model cannot use it."""
        if terrain is None:
            return None
        values = Elevation.open(terrain).for_output(grid)
        encoder = self.weights.params["diffusion"]["conditioner"].get("terrain")
        if encoder is None or not np.any(encoder["term_0"]["kernel"]):
            log.warning(
                "This model was trained without terrain, so it ignores it. To learn from yours, "
                "fine-tune with data.terrain_path."
            )
            return None
        return values
