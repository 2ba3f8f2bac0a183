"""The test report: the model beside its first stage, interpolation and RainFARM."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from edgegeo_jax import analysis
from edgegeo_jax.baselines import interpolations
from edgegeo_jax.data import Pair, Pairs
from edgegeo_jax.elevation import Elevation
from edgegeo_jax.grids import repeat
from edgegeo_jax.predictor import Downscaler
from edgegeo_jax.settings import FACTOR, Evaluation, Settings
from precip_common.errors import InputError
from precip_common.fields import Grid
from precip_common.request import Request
from precip_common.settings import require_count
from precip_common.training.weights import Weights
from precip_common.verification import Scores, baselines, figures
from precip_common.verification.report import score_table, write_report


@dataclass
class Results:
    scores: dict[str, Scores] = field(default_factory=dict)  # the model first
    panels: dict[str, np.ndarray] = field(default_factory=dict)  # of the wettest field
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)


def evaluate(weights: Weights, request: Request) -> None:
    downscaler = Downscaler(weights)
    sampler = downscaler.settings.sampler
    members = sampler.members if request.members is None else request.members
    require_count("members", members, 0)
    require_count("seed", request.seed, 0)
    cases, source = _cases(downscaler.settings, request)
    results = _score(downscaler, cases, members, request.seed)
    panels = figures.panels({"": np.array([*results.panels.values()])}, list(results.panels))
    report = write_report(
        request.output,
        title=f"Downscaling: {downscaler.settings.name}",
        facts={
            "Test data": source,
            "Sampler": f"{members} member(s) of "
            f"{sampler.calls or downscaler.settings.model.chain_steps} calls each",
            "PSNR and SSIM": f"for a range of {downscaler.settings.evaluation.data_range:g} mm/h",
            **weights.facts,
        },
        scores=results.scores,
        figures={"The wettest field, with the model's first member": panels},
        tables=results.tables,
    )
    print(f"Scores on {source}\n{score_table(results.scores)}\nWrote {report}")


def _cases(settings: Settings, request: Request) -> tuple[Iterable[Pair], str]:
    """Fields of `--input`, else of the test split, else of the sample; and which, in words."""
    data, evaluation = settings.data, settings.evaluation
    if not request.input and (data.path or data.synthetic):
        if request.terrain:
            raise InputError("--terrain goes with --input. For data.path, give data.terrain_path.")
        pairs = Pairs(data)
        return pairs.cases(evaluation.cases, evaluation.size), pairs.archive.test_data
    cases = _input_cases(request.open(), request.terrain, evaluation)
    return cases, request.origin


def _input_cases(rain: xr.DataArray, terrain: str | None, settings: Evaluation) -> Iterator[Pair]:
    elevation = Elevation.open(terrain).for_output(Grid.of(rain)) if terrain else None
    frames = rain.sizes["time"]
    count = min(settings.cases or frames, frames)
    for index in (np.arange(count) + 0.5) * frames / count:
        yield Pair.of(rain.isel(time=[int(index)]), settings.size, elevation)


def _score(downscaler: Downscaler, cases: Iterable[Pair], members: int, seed: int) -> Results:
    settings, results = downscaler.settings.evaluation, Results()
    new_scores = functools.partial(
        Scores,
        settings.thresholds,
        data_range=settings.data_range,
        image=True,
        bands=True,
        spectra=True,
    )
    check_range = functools.cache(downscaler.weights.check_range)  # so that it warns once
    wettest, pixels = -1.0, []
    for number, case in enumerate(cases):
        if np.isnan(case.fine).all():
            continue
        check_range((FACTOR * case.spacing[0], FACTOR * case.spacing[1]), None)
        refine = functools.partial(
            downscaler.refine, case.coarse, case.elevation, case.spacing, seed=seed, time=case.time
        )
        fields = {"model": refine(range(members))} if members else {}
        fields |= {"first stage": refine([])} | interpolations(case.coarse)
        if members > 1 and baselines.available():
            fields["RainFARM"] = baselines.rainfarm(case.coarse, FACTOR, members, seed + number)
        if (rain := float(np.nansum(case.fine))) > wettest:
            shown = {n: f[0] for n, f in fields.items() if n in ("model", "first stage", "bicubic")}
            wettest, results.panels = rain, {"observed": case.fine, "given": repeat(case.coarse)}
            results.panels |= shown
        for calls in settings.calls if members else ():
            fields[f"model, {calls or 'all'} call(s)"] = refine(range(members), calls=calls)
        for name, values in fields.items():
            scores = results.scores.setdefault(name, new_scores())
            scores.add(values[:, None], case.fine[None], case.spacing)
        if case.elevation is not None:
            residual = case.fine - fields["first stage"][0]
            residual[repeat(case.coarse == 0)] = np.nan
            pixels.append(analysis.terrain_pixels(residual, case.elevation, case.spacing, number))
    if not results.scores:
        raise InputError("Nothing can be scored: no field has an observed cell.")
    if sum(map(len, pixels)) > 1:
        table = analysis.terrain_table(np.concatenate(pixels), settings.forest)
        results.tables["Terrain against the first stage's error, in wet cells"] = table
    return results
