"""What motion and the nowcast both do around a forecast: choose its start, show it, score it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from precip_common.cli import Request
from precip_common.errors import InputError
from precip_common.fields import Grid, to_field
from precip_common.settings import DataSettings
from precip_common.verification import Scores, figures
from precip_common.verification.products import matched_mean
from precip_common.verification.report import score_table

THRESHOLDS = (0.5, 2.0, 5.0)  # mm/h
PANELS = 4
SLACK = np.timedelta64(30, "s")


def split_request(request: Request, steps: int) -> tuple[xr.DataArray, xr.DataArray]:
    """The frames up to `--at` and those after it. The sample starts early enough to be scored."""
    rain = request.open()
    times = rain["time"].values
    if request.at:
        try:
            start = pd.to_datetime(request.at, utc=True, format="ISO8601").tz_localize(None)
        except ValueError as error:
            raise InputError(f"--at={request.at} is not a time like 2018-05-10T12:00.") from error
        last = int(np.abs(times - start.to_datetime64()).argmin())
        if abs(times[last] - start.to_datetime64()) > SLACK:
            raise InputError(
                f"There is no frame at {start}. The nearest is {pd.Timestamp(times[last])} UTC."
            )
    else:
        last = len(times) - 1 if request.input else max(len(times) - 1 - steps, 7)
    return rain.isel(time=slice(last + 1)), rain.isel(time=slice(last + 1, last + 1 + steps))


def north_up(rain: xr.DataArray, quantity: str = "rain") -> np.ndarray:
    """[[member,] time, y, x]; a volume's column maximum."""
    return to_field(rain, quantity=quantity).column


def observed_at(
    times: np.ndarray, future: xr.DataArray, latest: np.ndarray, quantity: str = "rain"
) -> np.ndarray:
    """[time, y, x] to score against: NaN without a frame, and where `latest` saw nothing."""
    observed = np.full((len(times), *latest.shape), np.nan, "float32")
    for index, time in enumerate(future["time"].values):
        frame = north_up(future.isel(time=[index]), quantity)[0]
        observed[np.abs(times - time) <= SLACK] = np.where(np.isnan(latest), np.nan, frame)
    return observed


def lead_titles(times: np.ndarray, start: np.datetime64) -> list[str]:
    return [f"+{minutes:g} min" for minutes in (times - start) / np.timedelta64(1, "m")]


def panel_leads(count: int) -> np.ndarray:
    """Up to `PANELS` evenly spread indices, ending on the last."""
    return np.unique(np.ceil(np.arange(1, PANELS + 1) * count / PANELS).astype(int)) - 1


def show_forecast(
    forecast: xr.DataArray,
    past: xr.DataArray,
    future: xr.DataArray,
    output: Path,
    *,
    quantity: str = "rain",
    thresholds: tuple[float, ...] = THRESHOLDS,
) -> None:
    """Writes a picture and an animation beside `output`, and prints scores if `future` has any.

    `forecast` is ([member,] time, y, x). It is read one lead at a time, so it may be a file.
    """
    times, units = forecast["time"].values, forecast.attrs["units"]
    latest = north_up(past.isel(time=[-1]), quantity)[0]
    observed = observed_at(times, future, latest, quantity)
    scored = bool(np.isfinite(observed).any())
    scores = {"forecast": Scores(thresholds), "persistence": Scores(thresholds)}
    first, matched = [], []
    for lead in range(len(times)):
        members = north_up(forecast.isel(time=[lead]), quantity).reshape(-1, 1, *latest.shape)
        first.append(members[0, 0].copy())
        matched.append(matched_mean(members)[0])
        if scored:
            scores["forecast"].add(members, observed[[lead]])
            scores["persistence"].add(latest[None, None], observed[[lead]])
    rows = {"observed": observed} if scored else {}
    if forecast.sizes.get("member", 1) > 1:
        rows |= {"first member": np.array(first), "matched mean": np.array(matched)}
    else:
        rows["forecast"] = np.array(first)
    titles, shown = lead_titles(times, past["time"].values[-1]), panel_leads(len(times))
    picture, animation = output.with_suffix(".png"), output.with_suffix(".gif")
    panels = {name: frames[shown] for name, frames in rows.items()}
    figures.save(figures.panels(panels, [titles[lead] for lead in shown], units), picture)
    figures.animate(rows, titles, animation, units)
    print(f"Wrote {output}, {picture} and {animation}")
    if scored:
        print(score_table(scores))


def evaluation_cases(
    request: Request, data: DataSettings, history: int, steps: int, count: int, size: int = 0
) -> tuple[Iterable[xr.DataArray], str]:
    """Windows of `history + steps` frames to score, and where they are from, in words.

    They come from `--input`, else from the test split of `data`, else from the sample.
    """
    frames = history + steps
    if not request.input and (data.path or data.synthetic):
        from precip_common.datasets.archive import open_archive  # grain is slow to import

        archive = open_archive(data, frames)
        return archive.cases("test", frames, count, size), archive.test_data
    return input_cases(request, history, steps, count), ", ".join(request.input or ["the sample"])


def input_cases(request: Request, history: int, steps: int, count: int) -> Iterator[xr.DataArray]:
    """Windows without a gap whose forecasts do not overlap; at most `count`, unless that is 0."""
    rain, frames = request.open(), history + steps
    gaps = np.diff(rain["time"].values)
    starts: list[int] = []
    for start in range(rain.sizes["time"] - frames + 1):
        window = gaps[start : start + frames - 1]
        if window.max() < 1.75 * window.min() and (not starts or start >= starts[-1] + steps):
            starts.append(start)
    if not starts:
        raise InputError(
            f"Scoring needs {history} + {steps} frames without a gap, and the input has "
            f"{rain.sizes['time']} in all. Add frames, or lower --steps."
        )
    for index in np.linspace(0, len(starts) - 1, min(count or len(starts), len(starts))):
        yield rain.isel(time=slice(starts[round(index)], starts[round(index)] + frames))


Method = Callable[[xr.DataArray], np.ndarray]  # past frames -> north-up [member, lead, y, x]


def score_methods(
    methods: dict[str, Method],
    cases: Iterable[xr.DataArray],
    history: int,
    new_scores: Callable[[], Scores],
    quantity: str = "rain",
) -> tuple[dict[str, Scores], dict[str, np.ndarray], list[str]]:
    """Every method's scores on the same pixels, with persistence beside them.

    Also returns the wettest case as rows and titles for `figures.panels`.
    """
    scores = {name: new_scores() for name in [*methods, "persistence"]}
    wettest, rows, titles = -np.inf, {}, []
    for case in cases:
        past, times = case.isel(time=slice(history)), case["time"].values
        values = north_up(case, quantity)
        latest = values[history - 1]
        if np.isnan(latest).all():
            continue
        observed = np.where(np.isnan(latest), np.nan, values[history:])
        forecasts = {name: method(past) for name, method in methods.items()}
        persistence = {"persistence": np.broadcast_to(latest, (1, *observed.shape))}
        for name, members in (forecasts | persistence).items():
            scores[name].add(members, observed, spacing=Grid.of(case).spacing)
        if (rain := np.nansum(observed)) > wettest:
            wettest, shown = rain, panel_leads(len(observed))
            rows = {"observed": observed[shown]} | {n: m[0, shown] for n, m in forecasts.items()}
            titles = lead_titles(times[history:][shown], times[history - 1])
    if not rows:
        raise InputError("Nothing can be scored: every window's latest input frame is missing.")
    return scores, rows, titles
