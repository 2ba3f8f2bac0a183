"""A stage's compiled functions: its first state, one update, and one validation batch."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from precip_common.numerics.forms import unroll_gradients
from precip_common.training import devices
from precip_common.training.stage import VALIDATING, Batch, Params, Stage, Terms, optimizer

State = dict[str, Any]  # step, params, average, optimizer


def _key(seed: int) -> jax.Array:
    """An rbg key compiles many times faster than the default one."""
    return jax.random.key(seed, impl="rbg")


class Steps:
    """Batches are [part, example, ...] with a "weight" per example: see `feed`."""

    def __init__(self, stage: Stage, mesh: Mesh, seed: int = 0) -> None:
        self.stage, self.mesh, self.seed = stage, mesh, seed
        self.optimizer = optimizer(stage.settings)
        self.param_shapes = jax.eval_shape(self._init)
        shapes = jax.eval_shape(self._state, self.param_shapes)
        self.shardings = devices.state_shardings(shapes, mesh, stage.settings.fsdp)
        self.abstract_state = jax.tree.map(
            lambda array, where: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=where),
            shapes,
            self.shardings,
        )
        everywhere = devices.replicated(mesh)
        self.init = jax.jit(self._init, out_shardings=self.shardings["params"])
        self.state = jax.jit(self._state, out_shardings=self.shardings)
        self.train = jax.jit(
            self._train,
            in_shardings=(self.shardings, devices.batch_sharding(mesh)),
            out_shardings=(self.shardings, everywhere),
            donate_argnums=0,
        )
        self.validate = jax.jit(self._validate, out_shardings=everywhere)

    def _init(self) -> Params:
        return self.stage.init(_key(self.seed))

    def _state(self, params: Params) -> State:
        return {
            "step": jnp.zeros((), jnp.int32),
            "params": params,
            "average": jax.tree.map(jnp.copy, params),
            "optimizer": self.optimizer.init(params),
        }

    def _sums(
        self, params: Params, part: Batch, key: jax.Array, step: jax.Array
    ) -> tuple[jax.Array, Terms]:
        # Under FSDP this gathers the weights, and so keeps XLA from gathering the batch instead.
        params = jax.lax.with_sharding_constraint(params, devices.replicated(self.mesh))
        terms = self.stage.loss(params, part, key, step)
        sums = {name: jnp.sum(term * part["weight"]) for name, term in terms.items()}
        return sums["loss"], sums

    def _over_parts(self, function: Any, batch: Batch, key: jax.Array) -> Any:
        """The sum of `function(part, key)` over a batch's parts, one after the other."""
        keys = jax.random.split(key, len(batch["weight"]))
        first = jax.tree.map(lambda array: array[0], (batch, keys))
        if len(keys) == 1:
            return function(*first)

        def add(total: Any, inputs: tuple[Batch, jax.Array]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, function(*inputs)), None

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *first))
        return jax.lax.scan(add, zeros, (batch, keys), unroll=unroll_gradients())[0]

    def _train(self, state: State, batch: Batch) -> tuple[State, Terms]:
        step, params = state["step"], state["params"]
        gradient = jax.grad(self._sums, has_aux=True)
        sums = self._over_parts(
            lambda part, key: gradient(params, part, key, step),
            batch,
            jax.random.fold_in(_key(self.seed + 1), step),
        )
        grads, terms = jax.tree.map(lambda total: total / batch["weight"].sum(), sums)
        updates, moments = self.optimizer.update(grads, state["optimizer"], params)
        params = optax.apply_updates(params, updates)
        # The rate starts low, so that a short run's average forgets its first weights.
        rate = jnp.minimum(self.stage.settings.average, (1 + step) / (10 + step))
        average = optax.incremental_update(params, state["average"], 1 - rate)
        state = {"step": step + 1, "params": params, "average": average, "optimizer": moments}
        return state, terms | {"gradient_norm": optax.tree.norm(grads)}

    def _validate(self, params: Params, batch: Batch, index: int) -> Terms:
        """Sums over the batch. Its noise is the same at every validation."""
        return self._over_parts(
            lambda part, key: self._sums(params, part, key, jnp.int32(VALIDATING))[1],
            batch,
            jax.random.fold_in(_key(self.seed + 2), index),
        )
