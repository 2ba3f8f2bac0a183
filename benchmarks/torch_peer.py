"""FAHT-Net in PyTorch, as the peer of our paper-size step and forecast. It needs `torch`.

It has the layers of `fadiff_jax.network`, but takes eq. 8 as the paper writes it: through the DCT
and back. On a GPU it runs compiled and in bfloat16.
"""

import functools

import numpy as np
import scipy.fft
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.timing import Call
from fadiff_jax.settings import CHANNELS, FACTOR, Settings

PAPER = Settings()
SIZES = PAPER.model.denoiser
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CELLS = PAPER.data.size // FACTOR
TOKENS = (PAPER.frames, CELLS // SIZES.patch, CELLS // SIZES.patch)
PATCH = SIZES.patch**2 * CHANNELS
BASES = [
    torch.tensor(scipy.fft.dct(np.eye(size, dtype="float32"), axis=0, norm="ortho"), device=DEVICE)
    for size in TOKENS
]
plain_norm = functools.partial(functional.layer_norm, normalized_shape=[SIZES.width])
mixed_precision = functools.partial(torch.autocast, DEVICE, torch.bfloat16, DEVICE == "cuda")


def transform(x: Tensor, bases: list[Tensor]) -> Tensor:
    """Applies one matrix along each of the three middle axes of [batch, time, y, x, channel]."""
    for axis, basis in enumerate(bases, 1):
        x = (basis @ x.flatten(axis + 1).flatten(0, axis - 1)).view(x.shape)
    return x


class HybridBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, hidden = SIZES.width, SIZES.expansion * SIZES.width
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))
        self.logits = nn.Parameter(torch.zeros(width))
        self.project, self.merge = nn.Linear(width, 3 * width, False), nn.Linear(width, width)
        self.depthwise = nn.Conv3d(width, width, SIZES.kernel, padding="same", groups=width)
        self.bottleneck = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )

    def forward(self, x: Tensor, level: Tensor) -> Tensor:
        shifts, scales, gates = rearrange(
            self.modulation(level), "b (kind branch c) -> kind branch b 1 1 1 c", kind=3, branch=2
        )
        spectrum = transform(plain_norm(x), BASES) * torch.sigmoid(self.logits)
        x = x + transform(spectrum, [basis.T for basis in BASES])
        parts = self.project(plain_norm(x) * (1 + scales[0]) + shifts[0])
        parts = rearrange(parts, "b t y x (n h d) -> n b h (t y x) d", n=3, h=SIZES.heads)
        attended = functional.scaled_dot_product_attention(*parts)
        x = x + gates[0] * self.merge(attended.transpose(1, 2).reshape(x.shape))
        local = self.depthwise((plain_norm(x) * (1 + scales[1]) + shifts[1]).movedim(-1, 1))
        return x + gates[1] * self.bottleneck(local.movedim(1, -1))


class FahtNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width = SIZES.width
        self.first, self.last = nn.Linear(PATCH, width), nn.Linear(width, PATCH)
        self.blocks = nn.ModuleList([HybridBlock() for _ in range(SIZES.blocks)])
        self.joins = nn.ModuleList([nn.Linear(2 * width, width) for _ in range(SIZES.depth)])

    def forward(self, patches: Tensor, level: Tensor) -> Tensor:
        way_down = [self.first(patches)]
        for block in self.blocks[: SIZES.depth + 1]:
            way_down.append(block(way_down[-1], level))
        x = way_down.pop()
        for join, block in zip(self.joins, self.blocks[SIZES.depth + 1 :], strict=True):
            x = block(join(torch.cat([x, way_down.pop()], -1)), level)
        return self.last(plain_norm(x))


def _network_and_inputs(batch: int) -> tuple[nn.Module, Tensor, Tensor]:
    with torch.device(DEVICE):
        network = FahtNet()
        inputs = torch.randn(batch, *TOKENS, PATCH), torch.randn(batch, SIZES.width)
    if DEVICE == "cuda":
        network.compile()
    return network, *inputs


def training_step(batch: int) -> Call:
    network, patches, level = _network_and_inputs(batch)
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)

    def step() -> float:
        optimiser.zero_grad()
        with mixed_precision():
            loss = functional.mse_loss(network(patches, level).float(), patches)
        loss.backward()
        optimiser.step()
        return network.last.bias[0].item()  # waits for the device

    return step


def sampling(calls: int) -> Call:
    """The network's calls alone: unlike ours, this forecast is not decoded."""
    network, noise, level = _network_and_inputs(1)

    def sample() -> Tensor:
        state = noise
        with torch.inference_mode(), mixed_precision():
            for _ in range(calls):
                state = state - network(state, level) / calls
        return state.cpu()

    return sample
