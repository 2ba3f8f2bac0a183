"""Times every feature beside its peer and, given events, scores the shipped models beside pysteps.

Each case runs in a process of its own. Cold is its first call, with an empty compilation cache.
Warm is the median of the calls after it. The peer runs afterwards in the same process, and is timed
warm. Memory is the peak resident size before the peer runs.
"""

import argparse
import importlib
import os
import re
import subprocess
import sys
import tempfile

from benchmarks.timing import Case, measure

MODULES = ("nowcast", "motion", "downscaling", "scoring", "reading", "command_line", "paper")
HEADING = "| work | cold (s) | warm (s) | memory (GB) | peer, and notes |\n|---|---|---|---|---|"


def cases(module: str, accelerator: bool) -> list[Case]:
    found = importlib.import_module(f"benchmarks.{module}").cases
    return list(found(accelerator) if module == "paper" else found())


def row(module: str, index: int) -> str:
    env = {name: value for name, value in os.environ.items() if "JAX_COMPILATION" not in name}
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks", *sys.argv[1:], "--case", module, str(index)]
        env["PRECIP_CACHE"] = cache
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        return f"| | | failed ({done.returncode}): {''.join(done.stderr.splitlines()[-1:])}"
    return done.stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", help="the work whose `module: name` matches")
    parser.add_argument("--events", help="a folder with one file for each event, to score on")
    parser.add_argument("--accelerator", action="store_true", help="the papers' whole batches")
    parser.add_argument("--case", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.case:  # only these processes touch the device, so that each has all of its memory
        print(" | ".join(measure(cases(args.case[0], args.accelerator)[int(args.case[1])])))
        return
    for module in MODULES:
        names = [case.name for case in cases(module, args.accelerator)]
        chosen = [i for i, name in enumerate(names) if re.search(args.only, f"{module}: {name}")]
        if chosen:
            print(f"\n## {module}\n\n{HEADING}")
        for index in chosen:
            print(f"| {names[index]} | {row(module, index)} |", flush=True)
    if args.events:
        from benchmarks import skill

        for task in (task for task in skill.TASKS if re.search(args.only, f"skill: {task}")):
            print(f"\n## skill: {task}\n")
            skill.main([task, args.events])


if __name__ == "__main__":
    main()
