"""Scoring a test set, beside pysteps' verification of the same scores."""

import contextlib
import functools
import io
from collections.abc import Iterator

import numpy as np

from benchmarks.timing import Call, Case, storm
from precip_common.verification import Scores

THRESHOLDS, SCALES, LEADS = (0.5, 2.0, 5.0), (4, 16), 12


def case(height: int, width: int, members: int) -> tuple[np.ndarray, np.ndarray]:
    """The storm, and as members the storm displaced by up to 8 pixels."""
    observed = storm(height, width, LEADS).values
    shifts = np.random.default_rng(0).integers(-8, 9, (members, 2))
    return np.array([np.roll(observed, shift, (1, 2)) for shift in shifts]), observed


def ours(height: int, width: int, members: int) -> Call:
    forecast, observed = case(height, width, members)

    def score() -> object:
        scores = Scores(THRESHOLDS, fss_scales=SCALES, spectra=True)
        scores.add(forecast, observed)
        return scores.result()

    return score


def peer(height: int, width: int, members: int) -> Call:
    """Contingency scores, errors, FSS and spectra; for an ensemble, CRPS, ranks and reliability.

    pysteps scores the plain mean and takes one spectrum of each field, which is less work than
    the matched mean and the two spectra of `Scores`.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        from pysteps.utils.spectral import rapsd
        from pysteps.verification import detcatscores, detcontscores, ensscores, probscores
        from pysteps.verification.spatialscores import fss
    forecast, observed = case(height, width, members)

    def score_lead(ensemble: np.ndarray, truth: np.ndarray) -> list[object]:
        mean = ensemble.mean(0)
        results = [detcontscores.det_cont_fct(mean, truth, ["ME", "MAE", "MSE", "RMSE"])]
        results += [rapsd(field, fft_method=np.fft) for field in (*ensemble, truth)]
        for threshold in THRESHOLDS:
            results.append(detcatscores.det_cat_fct(mean, truth, threshold))
            results += [fss(mean, truth, threshold, scale) for scale in SCALES]
        if members > 1:
            results += [probscores.CRPS(ensemble, truth), ensscores.rankhist(ensemble, truth, 0.1)]
            results += [
                probscores.reldiag((ensemble >= threshold).mean(0), truth, threshold, members + 1)
                for threshold in THRESHOLDS
            ]
        return results

    return lambda: [score_lead(forecast[:, lead], observed[lead]) for lead in range(LEADS)]


def cases() -> Iterator[Case]:
    for size in ((320, 320, 1), (320, 320, 8), (1012, 1012, 8)):
        yield Case(
            "{}x{}, {} member(s), 12 leads".format(*size),
            functools.partial(ours, *size),
            functools.partial(peer, *size),
            "pysteps",
        )
