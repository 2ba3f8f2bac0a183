"""Every score of one forecasting method, accumulated case by case."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
import xarray as xr

from precip_common.errors import InputError
from precip_common.fields.units import unmasked
from precip_common.verification.categorical import Contingency, Fractions
from precip_common.verification.continuous import Ensemble, Errors
from precip_common.verification.frame import Family, Frame, Sums
from precip_common.verification.labelled import aligned
from precip_common.verification.spectra import Spectra

# Curves rather than scores. They are given pooled over the leads only.
DIAGRAMS = ("rank_histogram", "reliability", "reliability_count", "spectrum", "observed_spectrum")
# These take the members for independent draws. Paired or stratified ones would flatter them.
NEED_INDEPENDENCE = ("fair_crps", "spread", "spread_error_ratio", "rank_histogram")


class Scores:
    """Keeps 64-bit sums per lead and threshold, so that any split of the cases gives one result.

    Scores of events use the best estimate, which is by default the probability-matched mean; errors
    and SSIM use the mean; CRPS, spectra and LPIPS use the members.

    Args:
        thresholds: an event is a value at or above one of them.
        data_range: (dry, highest), or the highest value where dry is 0. It sets the scale of PSNR,
            SSIM and LPIPS; only LPIPS clips to it.
        pools: block sizes in pixels for the max-pooled CSI.
        image: adds SSIM.
        bands: adds SSIM in three Fourier bands.
        lpips: the distance from `verification.lpips.load()`; adds LPIPS-VGG.
        spectra: adds radial spectra and their errors.
        fss_scales: window widths in pixels for the fractions skill score.
    """

    def __init__(
        self,
        thresholds: Sequence[float],
        *,
        data_range: float | tuple[float, float] | None = None,
        pools: Sequence[int] = (),
        image: bool = False,
        bands: bool = False,
        lpips: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
        spectra: bool = False,
        fss_scales: Sequence[int] = (),
    ) -> None:
        self.thresholds = tuple(map(float, thresholds))
        self.members = 0
        self.cases = 0
        self.independent = True
        self.sums: list[Sums] = []  # one per lead
        if min((*pools, *fss_scales), default=1) < 1:
            raise InputError(f"Pools {pools} and FSS scales {fss_scales} must be 1 pixel or more.")
        self._dry, peak = 0.0, None
        if data_range is not None:
            self._dry, highest = map(float, np.append(0, data_range)[-2:])
            peak = highest - self._dry
            if not peak > 0:
                raise InputError(f"data_range {data_range} must run from low to high.")
        self._families: list[Family] = [Contingency(self.thresholds, tuple(pools)), Errors(peak)]
        if fss_scales:
            self._families.append(Fractions(self.thresholds, tuple(fss_scales)))
        if spectra:
            self._families.append(Spectra())
        if image or bands or lpips:
            from precip_common.verification import similarity  # imports JAX

            if peak is None:
                raise InputError("SSIM and LPIPS depend on the data's range: give data_range.")
            if image or bands:
                self._families.append(similarity.Structure(peak, bands))
            if lpips:
                self._families.append(similarity.Perception(peak, lpips))
        # Each thread scores one lead, with copies of its members. LPIPS needs far more memory.
        self._threads = 1 if lpips else min(os.cpu_count() or 1, 4)
        self._settings = (
            *(self.thresholds, self._dry, peak, tuple(pools), tuple(fss_scales)),
            *(image, bands, bool(lpips), spectra),
        )

    def add(
        self,
        forecast: np.ndarray | xr.DataArray,
        observed: np.ndarray | xr.DataArray,
        spacing: tuple[float, float] = (1, 1),
        *,
        best: np.ndarray | xr.DataArray | None = None,
        independent: bool = True,
    ) -> None:
        """Scores one case: `forecast` (member, lead, y, x) against `observed` (lead, y, x).

        A NaN observation is not scored. A NaN forecast of an observed pixel counts as dry, so all
        methods are scored on the same pixels. Grids and the number of leads may differ between
        cases. `spacing` (dy, dx) matters only to the spectra of grids with oblong pixels.

        Two DataArrays are matched by their coordinates. `best` (lead, y, x) is a model's own best
        estimate. Members that are not `independent` get none of `NEED_INDEPENDENCE`.
        """
        if isinstance(forecast, xr.DataArray) and isinstance(observed, xr.DataArray):
            if isinstance(best, xr.DataArray):
                best = aligned(forecast, best.transpose(*observed.dims, missing_dims="ignore"))[1]
            forecast, observed = aligned(forecast, observed)
        forecast, observed = unmasked(forecast), unmasked(observed)
        if observed.ndim != 3 or forecast.shape[1:] != observed.shape or not forecast.size:
            raise InputError(
                "Scores need a forecast (member, lead, y, x) and an observation (lead, y, x) of "
                f"equal sizes, not {forecast.shape} and {observed.shape}."
            )
        if best is not None and best.shape != observed.shape:
            raise InputError(f"The best estimate is {best.shape}, and not {observed.shape}.")
        self._set_members(len(forecast))
        self.independent &= independent
        estimates = [None] * len(observed) if best is None else list(unmasked(best))

        def score(members: np.ndarray, truth: np.ndarray, estimate: np.ndarray | None) -> Sums:
            frame = Frame(members, truth, self._dry, (spacing[0], spacing[1]), estimate)
            sums: Sums = {"pixels": np.int64(frame.pixels)}
            for family in self._active_families():
                sums |= family.sums(frame)
            return sums

        with ThreadPoolExecutor(self._threads) as pool:
            leads = list(pool.map(score, forecast.swapaxes(0, 1), observed, estimates))
        self._include(leads, cases=1)

    def merge(self, other: Scores) -> Self:
        """Adds the cases of `other`, which must have the same settings."""
        if other._settings != self._settings:
            raise InputError(
                f"Only scores with equal settings merge: {self._settings} and {other._settings}."
            )
        if other.cases:
            self._set_members(other.members)
            self.independent &= other.independent
            self._include(other.sums, other.cases)
        return self

    @property
    def total(self) -> Sums:
        """The sums over all leads."""
        return functools.reduce(_plus, self.sums)

    def result(self) -> dict[str, Any]:
        """Plain numbers and lists. An undefined score, such as a CSI without any event, is NaN.

        `per_lead[name]` has one entry per lead. `pooled[name]` is the score of the sums over all
        leads. `mean_of_leads[name]` averages the leads where the score is defined. An entry is a
        number or, for scores of events, a list with one number per threshold.
        """
        if not self.cases:
            raise InputError("There are no cases to score: the test data holds no usable window.")
        total = self.total
        pooled, leads = self.finish(total), [self.finish(sums) for sums in self.sums]
        per_lead = {n: np.array([lead[n] for lead in leads]) for n in pooled if n not in DIAGRAMS}
        summaries = {
            "pooled": pooled,
            "mean_of_leads": {name: defined_mean(values) for name, values in per_lead.items()},
            "per_lead": per_lead,
        }
        return {
            "thresholds": list(self.thresholds),
            "members": self.members,
            "cases": self.cases,
            "leads": len(leads),
            "pixels": int(total["pixels"]),
        } | {
            summary: {name: values.tolist() for name, values in scores.items()}
            for summary, scores in summaries.items()
        }

    def finish(self, sums: Sums) -> dict[str, np.ndarray]:
        """The scores of any total of sums like these, such as that of resampled cases."""
        scores: dict[str, Any] = {}
        with np.errstate(divide="ignore", invalid="ignore"):
            for family in self._active_families():
                scores |= family.finish(sums)
        return {
            name: np.where(np.isfinite(value), value, np.nan)
            for name, value in scores.items()
            if self.independent or name not in NEED_INDEPENDENCE
        }

    def _active_families(self) -> list[Family]:
        return [*self._families, Ensemble(self.thresholds)] if self.members > 1 else self._families

    def _set_members(self, members: int) -> None:
        if self.cases and members != self.members:
            raise InputError(
                f"These scores are of {self.members} members, and cannot take a case with "
                f"{members}. Keep one Scores for each size of ensemble."
            )
        self.members = members

    def _include(self, leads: list[Sums], cases: int) -> None:
        shared = min(len(self.sums), len(leads))
        self.sums = [
            *map(_plus, self.sums, leads, strict=False),
            *self.sums[shared:],
            *leads[shared:],
        ]
        self.cases += cases


def defined_mean(values: np.ndarray | Sequence[float]) -> np.ndarray:
    """The mean along the first axis of the values that are not NaN; NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values, 0) / np.sum(~np.isnan(values), 0))


def _plus(a: Sums, b: Sums) -> Sums:
    return {name: a[name] + b[name] for name in a}
