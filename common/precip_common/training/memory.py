"""Whether a stage's step fits its devices, as the compiler counts it."""

import math
from typing import Any

import jax

from precip_common.errors import InputError
from precip_common.training.batches import batches
from precip_common.training.step import Steps

GB = 1e9


def device_limit() -> float | None:
    """The bytes that JAX may use on each device. A CPU states none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def step_bytes(steps: Steps) -> tuple[int, int]:
    """What one device holds between steps (the state and a batch), and what a step adds."""
    settings = steps.stage.settings
    batch = next(batches(steps.stage.train_data, 0, settings.batch, settings, steps.mesh))
    used: Any = steps.train.lower(steps.abstract_state, batch).compile().memory_analysis()
    passing = used.temp_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    return used.argument_size_in_bytes, passing


def require_fit(steps: Steps, limit: float) -> None:
    """Compiles the step, and refuses one that needs more than `limit` bytes on a device."""
    try:
        held, passing = step_bytes(steps)
    except jax.errors.JaxRuntimeError as error:  # a TPU's compiler finds out for itself
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        need, held, passing = "more memory than that", 0, int(2 * limit)
    else:
        need = f"{(held + passing) / GB:.3g} GB"
    if held + passing > limit:
        raise InputError(
            f"A device has {limit / GB:.3g} GB for JAX, and a step of the {steps.stage.name} stage "
            f"needs {need}. {_cure(steps, held, passing, limit)}"
        )


def _cure(steps: Steps, held: int, passing: int, limit: float) -> str:
    """The first setting that helps and leaves the result as it is."""
    settings, flag = steps.stage.settings, f"--config.train.{steps.stage.name}"
    each = math.ceil(settings.batch / steps.mesh.size)  # examples on a device
    if held > limit / 2 and steps.mesh.size > 1 and not settings.fsdp:
        return f"Add {flag}.fsdp=True, which slices the weights over the devices."
    if held < limit and not settings.remat:
        return f"Add {flag}.remat=True, which recomputes activations."
    if held < limit and settings.accumulate < each:
        parts = min(math.ceil(settings.accumulate * passing / (limit - held)), each)
        return f"Add {flag}.accumulate={parts}, which computes a batch in parts."
    return "Choose a smaller model or data.size, or a larger device."
