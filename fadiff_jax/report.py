"""The test report: the model beside its autoencoder, persistence and the classical nowcasts."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import ndimage

from fadiff_jax import published
from fadiff_jax.predictor import Nowcaster
from motion3d_jax.flow import estimate_flow
from precip_common.advection import extrapolate
from precip_common.datasets.cases import Case, DataSource
from precip_common.datasets.inputs import Inputs
from precip_common.diffusion.noise import member_noise
from precip_common.settings import require_count
from precip_common.verification import Scores, baselines, lpips
from precip_common.verification.evaluation import Forecasts, Prediction, Report, Results, copies
from precip_common.verification.hours import Hours

RAIN_RANGE = (0.0, 50.0)  # mm/h, for PSNR and SSIM
HEAVY = (10.0, 20.0)  # mm/h: the rates that warnings are about
SCALES = (4, 16)  # pixels, of the pooled CSI and of the FSS


class NowcastReport(Report[Nowcaster]):
    """The slow peers need `evaluation.peers`."""

    title = "FADiff"

    def __init__(self, model: Nowcaster, **options: Any) -> None:
        super().__init__(model, **options)
        choice = model.settings.evaluation
        self.members, self.seed = options.get("members", choice.members), options.get("seed", 0)
        require_count("members", self.members)
        require_count("seed", self.seed, least=0)
        usual = self.data.thresholds + HEAVY * (self.data.scale == "rain")
        self.thresholds = choice.thresholds or tuple(sorted(set(usual)))
        self.ceiling, self.hours = Scores(self.thresholds), Hours(self.thresholds)

    def forecasts(self, case: Case) -> Forecasts:
        return next(self.stream([case]))

    def stream(self, cases: Iterable[Case], alone: bool = False) -> Iterator[Forecasts]:
        for batched, group in itertools.groupby(cases, self._fits_a_batch):
            ahead, behind = copies(group, 2)
            nowcasts = self._batched(ahead) if batched else map(self._nowcast, ahead)
            for nowcast, case in zip(nowcasts, behind, strict=True):
                yield {"FADiff": nowcast} | ({} if alone else self._peers(case))

    def observe(self, case: Case, forecasts: Forecasts) -> None:
        if self.model.has_autoencoder:
            self.ceiling.add(self.model.latents.reconstruct(case.truth)[None], case.truth)
        if self.data.scale == "rain":
            self.hours.add(case, forecasts)

    def _fits_a_batch(self, case: Case) -> bool:
        model = self.model
        return model.has_autoencoder and model.latents.fits_a_batch(case.grid.shape, self.steps)

    def _nowcast(self, case: Case) -> Prediction:
        forecast = self.model.forecast(case.given, **self.options | {"members": self.members})
        papers = self.model.has_autoencoder and not self.model.settings.model.first_guess
        return Prediction.of(forecast)._replace(independent=papers)

    def _batched(self, cases: Iterable[Case]) -> Iterator[Prediction]:
        ahead, behind = copies(cases, 2)
        pasts = (case.given.column for case in ahead)
        ensembles = self.model.latents.batched(pasts, self.members, self.seed)
        for members, case in zip(ensembles, behind, strict=True):
            yield Prediction(members[:, *map(slice, case.truth.shape)], independent=True)

    def _peers(self, case: Case) -> Forecasts:
        past, steps, members = case.given.column, self.steps, self.members
        if self.data.scale != "rain":
            return {}
        methods: Forecasts = {"extrapolation": advected(past, steps)}
        if members > 1:
            methods["perturbed flows"] = advected(past, steps, members)
        if self.model.settings.evaluation.peers and baselines.available():
            scales = {"spacing": float(np.mean(case.grid.spacing)), "step": case.given.step or 0}
            methods["S-PROG"] = baselines.sprog(past, steps)
            ensemble = baselines.steps_ensemble(past, steps, members, seed=0, **scales)
            methods["STEPS"] = Prediction(ensemble, independent=True)
        return methods

    def new_scores(self) -> Scores:
        backbone = self.model.settings.evaluation.lpips
        return Scores(
            self.thresholds,
            data_range=self.data.value_range or RAIN_RANGE,
            pools=SCALES,
            image=True,
            lpips=_lpips(backbone) if backbone else None,
            spectra=self.data.scale == "rain",
            fss_scales=SCALES,
        )

    def describe(self, results: Results, source: DataSource) -> None:
        super().describe(results, source)
        sampler = self.model.settings.sampler
        results.facts["Sampler"] = (
            f"{self.members} member(s); {sampler.solver}, {sampler.calls} calls"
        )
        dataset = self.model.settings.data.dataset
        if dataset in published.FIGURES and not (self.data.synthetic or isinstance(source, Inputs)):
            ours = next(iter(results.scores.values()))
            results.tables[published.CAPTION] = published.beside(dataset, ours.result())
            results.printed.append(published.CAPTION)
        results.tables |= self.hours.tables()
        if self.ceiling.cases:
            csi = self.ceiling.result()["pooled"]["csi"]
            results.tables["The autoencoder's reconstruction of the observed frames"] = [
                {f"threshold ({self.data.units})": threshold, "CSI": value}
                for threshold, value in zip(self.thresholds, csi, strict=True)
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
