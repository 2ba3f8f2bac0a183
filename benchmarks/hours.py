"""python -m benchmarks.hours EVENTS: the nowcast's skill beside pysteps, for each 12 leads apart.

The cases are those of `benchmarks.skill`, with 36 leads (or all that an event has) and 8 members.
CSI is that of the best estimate, or of the matched mean for a method without one. `peaks` is the
CRPS of the maxima of 16 x 16 pixels. `cores` is the members' area above the event's 97th
percentile of wet pixels, over the observed area. The table has geometric means over the events.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from einops import reduce

import fadiff_jax
from benchmarks import skill
from precip_common import open_rain
from precip_common.datasets.cases import Case
from precip_common.fields import to_field
from precip_common.fields.units import THRESHOLDS, WET
from precip_common.io import list_files
from precip_common.verification import Scores
from precip_common.verification.evaluation import Prediction

HOUR, BLOCK = 12, 16
COLUMNS = "CRPS", "CSI", "peaks", "spectrum", "cores", "bias"


def peaks(frames: np.ndarray) -> np.ndarray:
    whole = frames[..., *(slice(n // BLOCK * BLOCK) for n in frames.shape[-2:])]
    return reduce(whole, "... (h i) (w j) -> ... h w", "max", i=BLOCK, j=BLOCK)


def score(method: skill.Method, event: list[Case]) -> list[list[float]]:
    """The COLUMNS of each hour."""
    heavy = np.quantile(np.concatenate([case.truth[case.truth >= WET] for case in event]), 0.97)
    hours: dict[int, tuple] = defaultdict(
        lambda: (Scores(THRESHOLDS, spectra=True), Scores(THRESHOLDS), np.zeros(2))
    )
    for case in event:
        members, best, _ = Prediction.of(method(case))
        seen = np.isfinite(case.truth)
        members, truth = np.nan_to_num(members) * seen, np.nan_to_num(case.truth)
        for start in range(0, len(truth), HOUR):
            (pixels, blocks, cores), span = hours[start], slice(start, start + HOUR)
            pixels.add(
                members[:, span], case.truth[span], best=None if best is None else best[span]
            )
            blocks.add(peaks(members[:, span]), peaks(truth[span]))
            cores += [(members[:, span] > heavy).mean(), (truth[span] > heavy).mean()]
    rows = []
    for pixels, blocks, cores in hours.values():
        pooled = pixels.result()["pooled"]
        csi = np.nanmean(np.where(np.isnan(pooled["pod"]), np.nan, pooled["csi"]))
        own = pooled["spectral_distance"], np.divide(*cores + 1e-5), pooled["volume_bias"]
        rows.append([pooled["crps"], csi, blocks.result()["pooled"]["crps"], *own])
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hours", description=__doc__)
    parser.add_argument("events", nargs="+", help="a folder, or files")
    parser.add_argument("--workdir", nargs="*", default=["shipped"], help="runs or exports")
    parser.add_argument("--calls", nargs="+", type=int, default=[], help="further sampler.calls")
    parser.add_argument("--peers", nargs="*", default=["STEPS", "S-PROG", "persistence"])
    args = parser.parse_args(argv)
    methods = {name: skill.peers("nowcast")[name] for name in args.peers}
    for workdir in args.workdir:
        model = fadiff_jax.load(workdir)
        variants = {f", {n} call(s)": model.with_settings({"sampler.calls": n}) for n in args.calls}
        for name, variant in ({"": model} | variants).items():
            methods[workdir + name] = lambda case, m=variant: m.forecast(
                case.given, len(case.truth)
            )
    fields = (to_field(open_rain(file)) for file in list_files(args.events))
    events = [list(skill.cases(field, "nowcast", 3 * HOUR, starts=2)) for field in fields]
    print(f"| method | hour | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 2)}")
    for name, method in methods.items():
        results = [score(method, event) for event in events]
        for hour in range(max(map(len, results))):
            means = np.exp(np.log([r[hour] for r in results if hour < len(r)]).mean(0))
            print(f"| {name} | {hour + 1} | {' | '.join(f'{x:#.3g}' for x in means)} |", flush=True)


if __name__ == "__main__":
    main()
