"""The loop that trains every stage. It knows no model."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from precip_common.errors import InputError
from precip_common.training.batches import batches
from precip_common.training.checkpoints import Checkpoints, Progress
from precip_common.training.log import Log
from precip_common.training.stage import Params, Terms
from precip_common.training.step import State, Steps

Summary = dict[str, Any]  # how far a stage has come, for `run.json`


def fit(
    steps: Steps,
    folder: Path,
    warm_start: Params | None = None,
    record: Callable[[Summary], None] = lambda summary: None,
) -> Summary:
    """Trains until the last step or an early stop, from the checkpoint in `folder` if there is one.

    Data and noise depend only on the seed and the step, so a resumed run equals an unbroken one.
    If there is anything to do, `record` is called at the start and after each checkpoint.
    The summary has "seconds" only if this call did any work.
    """
    stage, settings = steps.stage, steps.stage.settings
    checkpoints = Checkpoints(folder)
    state, progress = checkpoints.resume(steps.abstract_state)
    if state is not None and _finished(progress, steps):
        return _summary(progress, steps)
    record(_summary(progress, steps) | {"finished": False})
    with contextlib.closing(Log(stage, folder / "logs", progress.step)) as log:
        if state is None:
            state = steps.state(_first_params(steps, warm_start))
            if warm_start is not None:  # the best weights are then never worse than these
                progress = _checkpoint(steps, state, progress, 0, checkpoints, log)
        first, waiting = progress.step, 0.0
        began = running = time.perf_counter()
        span = first * settings.batch, settings.steps * settings.batch
        feed = batches(stage.train_data, *span, settings, steps.mesh)
        unread: list[tuple[int, Terms]] = []
        for step in range(first + 1, settings.steps + 1):
            asked = time.perf_counter()
            batch = next(feed)
            if state["step"].is_ready():  # or else the last step kept the device busy meanwhile
                waiting += time.perf_counter() - asked
            state, terms = steps.train(state, batch)
            if step == first + 1:  # compiling would make the share look small
                waiting, running = 0.0, time.perf_counter()
            unread.append((step, terms))
            due = step % settings.validate_every == 0 or step == settings.steps
            # Terms are read one step late, which keeps the device busy, but all before a save.
            while len(unread) > (0 if due else 1):
                log.train(*unread.pop(0))
            if due:
                progress = _checkpoint(steps, state, progress, step, checkpoints, log)
                record(_summary(progress, steps) | {"seconds": time.perf_counter() - began})
                if _finished(progress, steps):
                    break
    ended = time.perf_counter()
    return _summary(progress, steps) | {
        "seconds": ended - began,
        "input_wait_share": waiting / (ended - running),
    }


def validate(steps: Steps, params: Params) -> dict[str, float]:
    """Each term's mean over the validation examples, every one counted once."""
    stage = steps.stage
    count = min(len(stage.validation_data), stage.settings.validation_examples)
    totals: Counter[str] = Counter()
    feed = batches(stage.validation_data, 0, count, stage.settings, steps.mesh)
    for index, batch in enumerate(feed):
        totals.update(jax.tree.map(float, steps.validate(params, batch, index)))
    return {name: total / count for name, total in totals.items()}


def _summary(progress: Progress, steps: Steps) -> Summary:
    values = {"best_validation": progress.best, "first_validation": progress.first}
    known = {name: x for name, x in values.items() if x is not None and math.isfinite(x)}
    return {"step": progress.step, "finished": _finished(progress, steps)} | known


def _finished(progress: Progress, steps: Steps) -> bool:
    settings = steps.stage.settings
    return progress.step >= settings.steps or 0 < settings.patience <= progress.stale


def _first_params(steps: Steps, warm_start: Params | None) -> Params:
    """Fresh weights, except for those that the warm start has."""
    given, wanted = flatten_dict(warm_start or {}), flatten_dict(steps.param_shapes)
    for path, value in given.items():
        if path not in wanted or wanted[path].shape != value.shape:
            raise InputError(f"init_from's {'/'.join(path)} does not fit this architecture.")
    fresh = {} if given.keys() == wanted.keys() else flatten_dict(steps.init())
    return unflatten_dict(fresh | given)


def _checkpoint(
    steps: Steps, state: State, before: Progress, step: int, store: Checkpoints, log: Log
) -> Progress:
    terms = validate(steps, state["average"])
    log.validation(step, terms)
    value = terms[steps.stage.monitor]
    improved = value < before.best or steps.stage.keep_latest
    best, stale = (value, 0) if improved else (before.best, before.stale + 1)
    progress = Progress(step, best, stale, before.first if step else value)
    store.save(state, progress, steps.stage.keep(state["average"]) if improved else None)
    return progress
