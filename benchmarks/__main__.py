"""python -m benchmarks [--only REGEX]: times every case, each in a process of its own.

Cold is the first call, with an empty compilation cache. Warm is the median of the calls after it.
The peer runs afterwards in the same process, and is timed warm. Memory is the peak resident size.
"""

import argparse
import importlib
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import Call, Case

MODULES = ("nowcast", "motion", "downscaling", "command_line", "scoring", "reading")
ENOUGH = 4.0  # seconds of warm calls, after which no more are started


def seconds(call: Call) -> float:
    import jax

    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def warm(call: Call) -> float:
    times = [seconds(call)]
    while len(times) < 7 and sum(times) < ENOUGH:
        times.append(seconds(call))
    return statistics.median(times)


def measure(case: Case) -> dict[str, float]:
    call = case.prepare()
    result = {"cold": seconds(call), "warm": warm(call)}
    usage = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    result["memory"] = max(u.ru_maxrss for u in usage) / (1e9 if sys.platform == "darwin" else 1e6)
    if case.peer:
        peer = case.peer()
        first = seconds(peer)  # a slow peer's start-up is lost in its run time
        result["peer"] = first if first > 15 else warm(peer)
    return result


def row(module: str, index: int, case: Case) -> str:
    with tempfile.TemporaryDirectory() as cache:
        env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        command = [sys.executable, "-m", "benchmarks", "--case", module, str(index)]
        done = subprocess.run(
            command, env=env | {"PRECIP_CACHE": cache}, capture_output=True, text=True
        )
    if done.returncode:
        return f"| {case.name} | failed: {done.stderr.strip().splitlines()[-1:]} | | | | |"
    result = json.loads(done.stdout.splitlines()[-1])
    own = f"| {case.name} | {result['cold']:.3g} | {result['warm']:.3g} | {result['memory']:.1f} |"
    if not case.peer:
        return f"{own} | |"
    return (
        f"{own} {case.peer_name}: {result['peer']:.3g} | {result['peer'] / result['warm']:.1f}x |"
    )


def cases(module: str) -> list[Case]:
    return list(importlib.import_module(f"benchmarks.{module}").cases())


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", help="cases whose `module: name` matches")
    parser.add_argument("--accelerator", action="store_true", help="add the paper-size cases")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:
        print(json.dumps(measure(cases(args.case[0])[int(args.case[1])])))
        return
    print(
        "| work | cold (s) | warm (s) | memory (GB) | peer (s) | ratio |\n|---|---|---|---|---|---|"
    )
    for module in MODULES:
        for index, case in enumerate(cases(module)):
            if re.search(args.only, f"{module}: {case.name}") and args.accelerator >= case.gpu_only:
                print(row(module, index, case), flush=True)


if __name__ == "__main__":
    main()
