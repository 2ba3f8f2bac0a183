"""The FADiff paper's own scores, to print beside a result on its data sets."""

from typing import Any

from precip_common.verification.tables import label

CAPTION = (
    "Beside the paper's own figures. Its learned baselines (SmaAt-UNet, Rainformer, ConvLSTM, "
    "PredRNN, RNDiff) are not included"
)
_DBZ = (10, 20, 30, 40)
# By data set and score: the value at each threshold, or under None that of a score without one.
FIGURES: dict[str, dict[str, dict[Any, float]]] = {
    "cikm": {
        "csi": dict(zip(_DBZ, (0.6953, 0.4295, 0.1890, 0.0562), strict=True)),
        "ets": dict(zip(_DBZ, (0.4734, 0.3321, 0.1741, 0.0543), strict=True)),
        "hss": dict(zip(_DBZ, (0.6079, 0.4684, 0.2529, 0.0846), strict=True)),
        "pod": dict(zip(_DBZ, (0.8129, 0.7508, 0.4579, 0.1717), strict=True)),
        "ssim": {None: 0.6580},
        "psnr": {None: 24.136},
        "lpips_vgg": {None: 0.3797},
    },
    "sevir": {
        "csi": {16: 0.6459, 133: 0.3536},
        "ssim": {None: 0.7280},
        "psnr": {None: 28.209},
        "lpips_vgg": {None: 0.3269},
    },
}


def beside(dataset: str, result: dict[str, Any]) -> list[dict[str, Any]]:
    """A row for each of the paper's figures that `result` of `Scores` has too.

    The paper says that it averages over the leads. Its HSS and ETS cannot come from one
    contingency table, so it probably averaged over images, and both are given.
    """
    rows, ours, thresholds = [], result["mean_of_leads"], result["thresholds"]
    for name, figures in FIGURES[dataset].items():
        for threshold, figure in figures.items():
            if name not in ours or threshold not in (None, *thresholds):
                continue
            row: dict[str, Any] = {"score": label(name) + (f" at {threshold}" if threshold else "")}
            row["the paper"] = figure
            for heading, key in (("this run", name), ("this run, per image", f"frame_{name}")):
                if key in ours:
                    row[heading] = (
                        ours[key][thresholds.index(threshold)] if threshold else ours[key]
                    )
            rows.append(row)
    return rows
