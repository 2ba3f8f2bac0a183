"""What the loop needs to know about a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import optax

from precip_common.backend import Params
from precip_common.settings import TrainSettings

Batch = dict[str, jax.Array]
Terms = dict[str, jax.Array]  # a loss's parts by name
VALIDATING = -1


class Loss(Protocol):
    """A pure function, which the loop differentiates."""

    def __call__(self, params: Params, batch: Batch, key: jax.Array, step: jax.Array, /) -> Terms:
        """Terms of shape [batch], with the one to minimise under "loss".

        `step` is `VALIDATING` in validation. `batch["weight"]` is 0 for the rows that pad a batch;
        the loop applies it.
        """


class Examples(Protocol):
    """Random access to dicts of arrays, such as a `grain.MapDataset`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def _everything(params: Params) -> Params:
    """All of them."""
    return params


@dataclass(frozen=True)
class Stage:
    """One optimisation: its first weights, its loss and its data."""

    name: str
    settings: TrainSettings
    init: Callable[[jax.Array], Params]
    loss: Loss
    train_data: Examples  # endless and shuffled; step n takes the n-th run of `batch` examples
    validation_data: Examples
    monitor: str = "loss"  # the validation term that picks the best weights
    keep: Callable[[Params], Params] = _everything  # the part that prediction needs
    keep_latest: bool = False  # for a goal that `monitor` does not measure, such as sharpness


def learning_rate(settings: TrainSettings) -> optax.Schedule:
    """A linear warm-up, and then the chosen schedule."""
    rate, remaining = settings.learning_rate, max(settings.steps - settings.warmup, 1)
    after = {
        "constant": optax.constant_schedule(rate),
        "cosine": optax.cosine_decay_schedule(rate, remaining, alpha=0.02),
        "exponential": optax.exponential_decay(
            rate, settings.validate_every, settings.decay, staircase=True
        ),
    }[settings.schedule]
    warmup = optax.linear_schedule(rate / (settings.warmup + 1), rate, settings.warmup)
    return optax.join_schedules([warmup, after], [settings.warmup])


def optimizer(settings: TrainSettings) -> optax.GradientTransformation:
    """AdamW, which is Adam at a weight decay of 0."""
    return optax.chain(
        optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity(),
        optax.adamw(learning_rate(settings), *settings.betas, weight_decay=settings.weight_decay),
    )
