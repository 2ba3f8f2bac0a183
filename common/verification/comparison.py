"""Several forecasting methods on the same cases and the same pixels."""

from collections.abc import Callable, Iterable

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from precip_common.errors import InputError
from precip_common.fields import to_field
from precip_common.verification import baselines, figures
from precip_common.verification.scores import Scores

Method = Callable[[xr.DataArray], np.ndarray]  # what is given -> north-up [member, lead, y, x]


def score_methods(
    methods: dict[str, Method],
    cases: Iterable[xr.DataArray],
    history: int,
    new_scores: Callable[[], Scores],
    quantity: str = "rain",
    units: str = "mm h-1",
) -> tuple[dict[str, Scores], Figure, float | None]:
    """Forecasts each case from its first `history` frames, with persistence beside the methods.

    Returns the scores by method, a picture of the wettest case, and the cases' time step in
    seconds if they all have the same.
    """
    scores = {name: new_scores() for name in [*methods, "persistence"]}
    wettest, rows, titles, time_steps = -np.inf, {}, [], set()
    for case in cases:
        field = to_field(case, quantity=quantity)
        past, future = np.split(field.column, [history])
        if np.isnan(past[-1]).all():
            continue
        time_steps.add(field.step)
        observed = np.where(np.isnan(past[-1]), np.nan, future)
        given = case.isel(time=slice(history))
        forecasts = {name: method(given) for name, method in methods.items()}
        persistence = {"persistence": baselines.persistence(past, len(future))}
        for name, members in (forecasts | persistence).items():
            scores[name].add(members, observed, spacing=field.grid.spacing)
        if (rain := np.nansum(observed)) > wettest:
            wettest, shown = rain, figures.panel_leads(len(observed))
            rows = {"observed": observed[shown]} | {n: m[0, shown] for n, m in forecasts.items()}
            titles = figures.lead_titles(field.times[history:][shown], field.times[history - 1])
    if not rows:
        raise InputError("Nothing can be scored: every window's latest input frame is missing.")
    step = time_steps.pop() if len(time_steps) == 1 else None
    return scores, figures.panels(rows, titles, units), step
