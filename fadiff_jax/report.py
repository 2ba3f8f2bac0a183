"""The test report: the model beside its autoencoder, persistence and the classical nowcasts."""

import functools
from typing import Any

import jax
import numpy as np
from scipy import ndimage

from fadiff_jax.predictor import Nowcaster
from motion3d_jax.flow import estimate_flow
from precip_common.advection import extrapolate
from precip_common.datasets.cases import Case, DataSource
from precip_common.diffusion.noise import member_noise
from precip_common.verification import Scores, baselines, lpips
from precip_common.verification.evaluation import Forecasts, Report, Results

RAIN_RANGE = (0.0, 50.0)  # mm/h, for PSNR and SSIM
SCALES = (4, 16)  # pixels, of the pooled CSI and of the FSS


class NowcastReport(Report[Nowcaster]):
    """The slow peers need `evaluation.peers`."""

    title = "FADiff"

    def __init__(self, model: Nowcaster, **options: Any) -> None:
        super().__init__(model, **options)
        self.members = options.get("members", model.settings.evaluation.members)
        self.ceiling = Scores(self.data.thresholds)

    def forecasts(self, case: Case) -> Forecasts:
        past, steps, members = case.given.column, self.steps, self.members
        self.ceiling.add(self.model.latents.reconstruct(case.truth)[None], case.truth)
        nowcast = self.model.forecast(case.given, **self.options | {"members": members})
        methods = {"FADiff": nowcast.stacked()}
        if self.data.scale != "rain":
            return methods
        methods["extrapolation"] = advected(past, steps)
        if members > 1:
            methods["perturbed flows"] = advected(past, steps, members)
        if self.model.settings.evaluation.peers and baselines.available():
            scales = {"spacing": float(np.mean(case.grid.spacing)), "step": case.given.step or 0}
            methods["S-PROG"] = baselines.sprog(past, steps)
            methods["STEPS"] = baselines.steps_ensemble(past, steps, members, seed=0, **scales)
        return methods

    def new_scores(self) -> Scores:
        backbone = self.model.settings.evaluation.lpips
        return Scores(
            self.data.thresholds,
            data_range=self.data.value_range or RAIN_RANGE,
            pools=SCALES,
            image=True,
            lpips=_lpips(backbone) if backbone else None,
            spectra=self.data.scale == "rain",
            fss_scales=SCALES,
        )

    def describe(self, results: Results, source: DataSource) -> None:
        super().describe(results, source)
        sampler, csi = self.model.settings.sampler, self.ceiling.result()["pooled"]["csi"]
        results.facts["Sampler"] = (
            f"{self.members} member(s); {sampler.solver}, {sampler.calls} calls"
        )
        results.tables["The autoencoder's reconstruction of the observed frames"] = [
            {f"threshold ({self.data.units})": threshold, "CSI": value}
            for threshold, value in zip(self.data.thresholds, csi, strict=True)
        ]


_lpips = functools.cache(lpips.load)


def advected(frames: np.ndarray, steps: int, members: int = 0) -> np.ndarray:
    """The latest frame carried along our motion, or along `members` smooth perturbations of it."""
    flow = np.asarray(estimate_flow(frames))
    flows = [flow + _smooth_noise(member, flow.shape) for member in range(members)] or [flow]
    return np.array(jax.device_get([extrapolate(frames[-1], each, steps) for each in flows]))


def _smooth_noise(member: int, shape: tuple[int, ...]) -> np.ndarray:
    """A flow whose speed is about a pixel per step, and which varies over about 64 pixels."""
    coarse = member_noise(0, member, (2, shape[1] // 64 + 2, shape[2] // 64 + 2)) / np.sqrt(2)
    return ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1).astype("float32")
