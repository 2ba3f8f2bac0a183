"""The test report: the model beside its autoencoder, persistence and the classical nowcasts."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import jax
import numpy as np
import xarray as xr
from scipy import ndimage

from fadiff_jax.data import open_source
from fadiff_jax.predictor import Nowcaster
from motion3d_jax.flow import estimate_flow
from precip_common.advection import extrapolate
from precip_common.diffusion.noise import member_noise
from precip_common.fields import north_up, recent
from precip_common.request import Request
from precip_common.settings import require_count
from precip_common.training.weights import Weights
from precip_common.verification import Scores, baselines, lpips
from precip_common.verification.comparison import Method, score_methods
from precip_common.verification.report import score_table, write_report

FSS_SCALES = (4, 16)  # pixels
RAIN_RANGE = (0.0, 50.0)  # mm/h, for PSNR and SSIM


def evaluate(weights: Weights, request: Request) -> None:
    model = Nowcaster(weights)
    settings, record = model.settings, weights.record
    history = settings.model.history
    steps = settings.model.leads if request.steps is None else request.steps
    members = settings.evaluation.members if request.members is None else request.members
    cases, origin = _cases(model, request, steps)
    backbone = settings.evaluation.lpips
    low, high = record["value_range"] or RAIN_RANGE
    new_scores = functools.partial(
        Scores,
        record["thresholds"],
        data_range=(low, high),
        pools=(4, 16),
        image=True,
        lpips=lpips.load(backbone) if backbone else None,
        spectra=model.quantity == "rain",
        fss_scales=FSS_SCALES,
    )
    ceiling = Scores(record["thresholds"])

    def reconstructed(cases: Iterable[xr.DataArray]) -> Iterator[xr.DataArray]:
        for case in cases:
            future = north_up(case, model.quantity)[history:]
            ceiling.add(model.reconstruct(future)[None], future)
            yield case

    def nowcast(past: xr.DataArray) -> np.ndarray:
        return north_up(
            model.predict(past, steps, members, request.seed)[model.name], model.quantity
        )

    methods = {"FADiff": nowcast} | _rivals(model, steps, members)
    scores, wettest, time_step = score_methods(
        methods, reconstructed(cases), history, new_scores, model.quantity, model.units
    )
    csi = zip(record["thresholds"], ceiling.result()["pooled"]["csi"], strict=True)
    report = write_report(
        request.output,
        title=f"FADiff: {settings.name}",
        facts={
            "Test data": origin,
            "Protocol": f"{history} frames in and {steps} out; {members} member(s); an event is "
            "a value at or above the threshold; unobserved pixels are left out",
            "Sampler": f"{settings.sampler.solver}, {settings.sampler.calls} network calls",
            **weights.facts,
        },
        scores=scores,
        figures={"The wettest case; an ensemble shows its first member": wettest},
        tables={
            "The autoencoder's reconstruction of the observed frames": [
                {f"threshold ({model.units})": threshold, "CSI": value} for threshold, value in csi
            ]
        },
        units=model.units,
        step=time_step,
    )
    print(f"Scores on {origin}\n{score_table(scores)}\nWrote {report}")


def _cases(model: Nowcaster, request: Request, steps: int) -> tuple[Iterable[xr.DataArray], str]:
    """Windows of `--input`, else of the test split, else of the sample; and which, in words."""
    settings, data = model.settings, model.settings.data
    require_count("steps", steps)
    if request.input or not (data.path or data.synthetic or data.dataset != "radar"):
        request = request.with_reading(native=model.quantity == "native")
        sizes = settings.evaluation.cases, settings.evaluation.size
        return request.cases(settings.model.history, steps, *sizes), request.origin
    source = open_source(replace(settings, model=replace(settings.model, leads=steps)))
    return source.test_cases(), source.test_data


def _rivals(model: Nowcaster, steps: int, members: int) -> dict[str, Method]:
    """Forecasts of rain that need no training. The slow ones need `evaluation.peers`."""
    if model.quantity != "rain":
        return {}

    def steps_ensemble(past: xr.DataArray) -> np.ndarray:
        field = recent(past, 2)
        spacing, step = float(np.mean(field.grid.spacing)), field.step or 0.0
        return baselines.steps_ensemble(north_up(past), steps, members, spacing=spacing, step=step)

    rivals: dict[str, Method] = {"extrapolation": lambda past: advected(north_up(past), steps)}
    if members > 1:
        rivals["perturbed flows"] = lambda past: advected(north_up(past), steps, members)
    if model.settings.evaluation.peers and baselines.available():
        rivals["S-PROG"] = lambda past: baselines.sprog(north_up(past), steps)
        rivals["STEPS"] = steps_ensemble
    return rivals


def advected(frames: np.ndarray, steps: int, members: int = 0) -> np.ndarray:
    """The latest frame carried along our motion, or along `members` smooth perturbations of it."""
    flow = np.asarray(estimate_flow(frames))
    flows = [flow + _smooth_noise(member, flow.shape) for member in range(members)] or [flow]
    return np.array(jax.device_get([extrapolate(frames[-1], each, steps) for each in flows]))


def _smooth_noise(member: int, shape: tuple[int, ...]) -> np.ndarray:
    """A flow whose speed is about a pixel per step, and which varies over about 64 pixels."""
    coarse = member_noise(0, member, (2, shape[1] // 64 + 2, shape[2] // 64 + 2)) / np.sqrt(2)
    return ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1).astype("float32")
