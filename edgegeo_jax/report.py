"""The test report: the model beside its first stage, interpolation and RainFARM."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from edgegeo_jax import analysis, cascade
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.elevation import Elevation
from edgegeo_jax.grids import coarsen, repeat
from edgegeo_jax.noise import minute_of
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.settings import FACTOR
from precip_common.datasets.cases import Case, DataSource, wettest
from precip_common.datasets.inputs import Inputs
from precip_common.errors import InputError
from precip_common.fields import Field, Grid, to_field
from precip_common.fields.field import ALL
from precip_common.settings import require_count
from precip_common.verification import Scores, baselines, figures
from precip_common.verification.evaluation import Forecasts, Report, Results

if TYPE_CHECKING:
    from edgegeo_jax.data import Pairs


def coarsened(
    fine: Field,
    size: int,
    terrain: np.ndarray | None = None,
    coarse: np.ndarray | None = None,
    factor: int = FACTOR,
) -> Case:
    """`fine` as the truth for `coarse` or for its own block means, in its wettest `size` pixels."""
    height, width = (side // factor for side in fine.grid.shape)
    if min(height, width) < 2:
        raise InputError(f"{fine.grid.shape} pixels are too few to coarsen {factor} times.")
    coarse = (
        coarsen(fine.column[:, : factor * height, : factor * width], factor)
        if coarse is None
        else coarse
    )
    given = Field(coarse, ("time", "y", "x"), fine.times, fine.step, fine.grid.coarsened(factor))
    cells = wettest(given, size // factor)
    spans = (range(n)[span] for n, span in zip((height, width), cells, strict=True))
    pixels = [slice(factor * span.start, factor * span.stop) for span in spans]
    given, fine = given.part(ALL, *cells), fine.part(ALL, *pixels)
    truth = np.where(repeat(np.isnan(given.values), factor), np.nan, fine.column)
    return Case(given, truth, fine.times, fine.grid, None if terrain is None else terrain[*pixels])


class DownscalingReport(Report[Downscaler]):
    """A case is fine rain, coarsened."""

    title = "Downscaling"

    def __init__(self, model: Downscaler, **options: Any) -> None:
        super().__init__(model, **options)
        self.members = options.get("members", model.settings.sampler.members)
        self.seed, self.choice = options.get("seed", 0), model.settings.evaluation
        require_count("members", self.members, 0)
        require_count("seed", self.seed, 0)
        self.factor = options.get("factor", FACTOR)
        cascade.plan(self.factor)  # refuses a factor that has none
        self.pixels: list[np.ndarray] = []  # for the terrain's table

    def start(self, inputs: Inputs) -> Case:
        rain = inputs.split(0)[0]
        rain = rain.isel(time=[-1]) if inputs.at else rain
        if not inputs.files:
            frames = to_field(rain.isel(time=figures.panel_leads(len(rain))))
            return coarsened(frames, 0, factor=self.factor)
        given = self.model.read(rain)
        grid = given.grid.refined(self.factor)
        return Case(given, np.empty((0, *grid.shape), "float32"), given.times[:0], grid)

    def cases(self, source: DataSource) -> Iterator[Case]:
        frames, file = source.cases(1, replace(self.choice, size=0)), self.options.get("terrain")
        case = functools.partial(coarsened, factor=self.factor)
        if isinstance(source, Inputs):
            terrain = Elevation.open(file).for_output(Grid.of(source.rain)) if file else None
            return (case(frame, self.choice.size, terrain) for frame in frames)
        if file:
            raise InputError("--terrain goes with --input. For data.path, give data.terrain_path.")
        pairs = cast("Pairs", source)
        if pairs.data.coarse_path and self.factor != FACTOR:
            raise InputError(f"data.coarse_path is {FACTOR} times as coarse; leave --factor out.")
        return (case(frame, self.choice.size, *pairs.companions(frame)) for frame in frames)

    def baselines(self, case: Case) -> Forecasts:
        frames = [interpolations(frame, self.factor) for frame in case.given.values]
        return {name: np.stack([frame[name] for frame in frames], 1) for name in frames[0]}

    def forecasts(self, case: Case) -> Forecasts:
        coarse, spacing, members = case.given.values[0], case.grid.spacing, range(self.members)
        inputs, time = (coarse, case.terrain, spacing), case.times[0]

        def refine(members: Sequence[int], calls: int | None = None) -> np.ndarray:
            return self.model.refine(
                *inputs, members, seed=self.seed, time=time, calls=calls, factor=self.factor
            )

        fields = ({"model": refine(members)} if members else {}) | {"first stage": refine([])}
        for calls in self.choice.calls if members else ():
            fields[f"model, {calls or 'all'} call(s)"] = refine(members, calls=calls)
        if len(members) > 1 and baselines.available():
            seed = (self.seed + minute_of(time)) % 2**32
            fields["RainFARM"] = baselines.rainfarm(coarse, self.factor, len(members), seed)
        if case.terrain is not None:
            dry = repeat(coarse == 0, self.factor)
            error = np.where(dry, np.nan, case.truth[0] - fields["first stage"][0])
            self.pixels.append(analysis.terrain_pixels(error, case.terrain, spacing, self.seed))
        return {name: values[:, None] for name, values in fields.items()}

    def new_scores(self) -> Scores:
        peak = self.choice.data_range
        return Scores(self.choice.thresholds, data_range=peak, image=True, bands=True, spectra=True)

    def describe(self, results: Results, source: DataSource) -> None:
        settings, case = self.model.settings, results.wettest
        calls = settings.sampler.calls or settings.model.chain_steps
        results.facts["Sampler"] = f"{self.members} member(s) of {calls} calls each"
        results.facts["PSNR and SSIM"] = f"for a range of {self.choice.data_range:g} mm/h"
        maps = {"observed": case.truth, "given": repeat(case.given.values, self.factor)}
        wanted = next(iter(results.shown)), "first stage", "bicubic"
        maps |= {name: x for name, x in results.shown.items() if name in wanted}
        panels = figures.panels({"": np.concatenate([*maps.values()])}, list(maps))
        results.figures["The wettest field, with the model's first member"] = panels
        if sum(map(len, self.pixels)) > 1:
            table = analysis.terrain_table(np.concatenate(self.pixels), self.choice.forest)
            results.tables["Terrain against the first stage's error, in wet cells"] = table
