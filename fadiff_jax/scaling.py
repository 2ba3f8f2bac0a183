"""Between the forecast quantity and the numbers that the networks see."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

HEAVIEST = 400.0  # mm/h; radar values beyond this are clutter or hail


@dataclass(frozen=True)
class Scaling:
    """Maps `value_range` linearly onto [-1, 1], as in the paper.

    Without a range the quantity is rain, which becomes 2 log(1 + sqrt(R) / 2): a square root for
    light rain, which keeps the edge of the rain sharp, and a logarithm for heavy rain.
    """

    value_range: tuple[float, float] | None = None

    @property
    def lowest(self) -> float:
        """The quantity where it is dry."""
        return self.value_range[0] if self.value_range else 0.0

    @property
    def dry(self) -> float:
        """The same, compressed."""
        return -1.0 if self.value_range else 0.0

    def compress(self, values: jax.Array) -> jax.Array:
        """NaN stays NaN."""
        if self.value_range:
            low, high = self.value_range
            return 2 * (jnp.clip(values, low, high) - low) / (high - low) - 1
        dry = values <= 0  # where the root's slope would be infinite, it is 0
        root = jnp.sqrt(jnp.minimum(jnp.where(dry, 1, values), HEAVIEST))
        return 2 * jnp.log1p(jnp.where(dry, 0, root) / 2)

    def expand(self, scaled: jax.Array) -> jax.Array:
        """The inverse of `compress`."""
        if self.value_range:
            low, high = self.value_range
            return low + (jnp.clip(scaled, -1, 1) + 1) / 2 * (high - low)
        half = jnp.clip(scaled, 0, self.compress(jnp.array(HEAVIEST))) / 2
        return (2 * (jnp.exp(half) - 1)) ** 2
