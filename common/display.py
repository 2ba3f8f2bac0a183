"""What `--mode=predict` shows of a forecast: a picture, an animation and, if it can, scores."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from precip_common.fields import north_up
from precip_common.fields.times import SLACK
from precip_common.verification import THRESHOLDS, Scores, figures
from precip_common.verification.report import score_table


def counted(parts: Iterable[xr.Dataset], members: int) -> Iterator[xr.Dataset]:
    """Passes on the parts of an ensemble, with a progress bar on a terminal if they are slow."""
    with tqdm(total=members, unit="member", delay=5, disable=None) as bar:
        for part in parts:
            bar.update(part.sizes["member"])
            yield part
            del part  # one in memory at a time


def show_forecast(
    forecast: xr.DataArray,
    past: xr.DataArray,
    future: xr.DataArray,
    output: Path,
    *,
    matched: xr.DataArray | None = None,
    quantity: str = "rain",
    thresholds: tuple[float, ...] = THRESHOLDS,
) -> None:
    """Writes the pictures beside `output`, and prints scores if `future` has frames.

    `forecast` is ([member,] time, y, x), and may be an open file. An ensemble is shown by its first
    member and by its `matched` mean.
    """
    times, units = forecast["time"].values, forecast.attrs["units"]
    latest = north_up(past.isel(time=[-1]), quantity)[0]
    observed = _observed(times, future, latest, quantity)
    rows = {} if observed is None else {"observed": observed}
    first = north_up(forecast.isel(member=0, missing_dims="ignore"), quantity)
    if matched is None:
        rows["first member" if forecast.sizes.get("member", 1) > 1 else "forecast"] = first
    else:
        rows |= {"first member": first, "matched mean": north_up(matched, quantity)}
    titles = figures.lead_titles(times, past["time"].values[-1])
    shown = figures.panel_leads(len(times))
    picture, animation = output.with_suffix(".png"), output.with_suffix(".gif")
    panels = {name: row[shown] for name, row in rows.items() if np.isfinite(row[shown]).any()}
    figures.save(
        figures.panels(
            panels or {"forecast": first[shown]}, [titles[lead] for lead in shown], units
        ),
        picture,
    )
    figures.animate(rows, titles, animation, units)
    print(f"Wrote {output}, {picture} and {animation}")
    if observed is None:
        return
    scores = {"forecast": Scores(thresholds), "persistence": Scores(thresholds)}
    for lead, truth in enumerate(observed):
        members = north_up(forecast.isel(time=[lead]), quantity).reshape(-1, 1, *latest.shape)
        scores["forecast"].add(members, truth[None])
        scores["persistence"].add(latest[None, None], truth[None])
    print(score_table(scores))


def _observed(
    times: np.ndarray, future: xr.DataArray, latest: np.ndarray, quantity: str
) -> np.ndarray | None:
    """[time, y, x]: NaN without a frame and where `latest` saw nothing; None if all is NaN."""
    observed = np.full((len(times), *latest.shape), np.nan, "float32")
    for index, time in enumerate(future["time"].values):
        frame = north_up(future.isel(time=[index]), quantity)[0]
        observed[np.abs(times - time) <= SLACK] = np.where(np.isnan(latest), np.nan, frame)
    return observed if np.isfinite(observed).any() else None
