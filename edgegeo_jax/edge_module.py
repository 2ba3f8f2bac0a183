"""The edge-aware feature integration module (section 3.2.3), reconstructed from the paper's prose.

Edges and features each give a query, a key and a value, and each side queries the other. The edge
side depends on neither the noise nor its level, so it is a module of its own, run once per field.
"""

from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from einops import rearrange

from edgegeo_jax.layers import Depthwise, ZeroConv, normalise
from edgegeo_jax.settings import Denoiser
from precip_common.numerics.filters import coarsen
from precip_common.numerics.forms import attention


def _query_key_value(x: jax.Array, settings: Denoiser, dtype: Any) -> jax.Array:
    """Conv1(DW3(GN x) + DW5(GN x)), three times as wide as x."""
    x = normalise(x, settings, dtype)
    return nn.Dense(3 * x.shape[-1], dtype=dtype)(Depthwise((5, 5), inner=3)(x))


class EdgeEncoder(nn.Module):
    """The edge side at each level below the first.

    It pools the Laplacian's magnitude, since the mean of a signed Laplacian largely cancels.
    """

    settings: Denoiser
    dtype: Any

    @nn.compact
    def __call__(self, edges: jax.Array) -> list[jax.Array]:
        chex.assert_rank(edges, 3)
        s, sides = self.settings, []
        for level, multiplier in enumerate(s.multipliers[:-1], 1):
            pooled = coarsen(jnp.abs(edges), s.patch * 2**level)[..., None]
            x = nn.Conv(s.width * multiplier, (3, 3), dtype=self.dtype)(pooled)
            sides.append(_query_key_value(x, s, self.dtype))
        return sides


class EdgeIntegration(nn.Module):
    """F + Conv1 [attention(Q_F, K_E, V_E); attention(Q_E, K_F, V_F)], with one head."""

    settings: Denoiser
    dtype: Any

    @nn.compact
    def __call__(self, features: jax.Array, edge_side: jax.Array) -> jax.Array:
        height, width, depth = features.shape[1:]
        window = self.settings.edge_window
        i, j = window or height, window or width
        own = _query_key_value(features, self.settings, self.dtype)
        sides = jnp.stack([own, jnp.broadcast_to(edge_side, own.shape)])
        # The two directions are two heads: reversing them pairs a query with the other side's keys.
        query, key, value = rearrange(
            sides, "side b (h i) (w j) (part c) -> part (b h w) (i j) side c", i=i, j=j, part=3
        )
        mixed = rearrange(
            attention(query, key[:, :, ::-1], value[:, :, ::-1]),
            "(b h w) (i j) side c -> b (h i) (w j) (side c)",
            h=height // i,
            w=width // j,
            i=i,
        )
        return features + ZeroConv(depth, (1, 1), dtype=self.dtype)(mixed)
