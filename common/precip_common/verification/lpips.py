"""LPIPS-VGG, a learned distance between pictures, as version 0.1 of the `lpips` package defines it.

At the end of each of VGG16's five stages, every pixel's features are scaled to length 1. The
squared differences are weighted by channel, averaged over space and added over the stages. The
channel weights are those of github.com/richzhang/PerceptualSimilarity; their licence lies beside
them. LPIPS with AlexNet, which some papers use, gives other numbers.
"""

from collections.abc import Callable, Mapping
from importlib import resources
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from precip_common.errors import InputError, require

REPOSITORY, FILE = "timm/vgg16.tv_in1k", "model.safetensors"
# The convolutions of each stage, by their place in torchvision's `features`.
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
_NAMES = [f"features.{n}.{kind}" for stage in STAGES for n in stage for kind in ("weight", "bias")]
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)

Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


def load(source: str | Path = "hub") -> Distance:
    """The distance for `Scores(lpips=...)`.

    `source` is "hub" for the backbone from Hugging Face (553 MB, fetched once), or a folder that
    holds its model.safetensors.
    """
    hub, safetensors = require("huggingface_hub", "lpips"), require("safetensors", "lpips")
    try:
        if source == "hub":
            path = Path(hub.hf_hub_download(REPOSITORY, FILE))
        else:
            path = Path(source, FILE).expanduser()
        with safetensors.safe_open(path, "numpy") as tensors:
            return from_backbone({name: tensors.get_tensor(name) for name in _NAMES})
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"LPIPS cannot read its VGG16 backbone from {source} ({error}). Name a folder that "
            f"holds {FILE} of huggingface.co/{REPOSITORY}."
        ) from error


def from_backbone(tensors: Mapping[str, np.ndarray]) -> Distance:
    """Distances of grey pictures (n, y, x) in [-1, 1] to as many others, or to a single one."""
    backbone = [
        [
            (tensors[f"features.{n}.weight"].transpose(2, 3, 1, 0), tensors[f"features.{n}.bias"])
            for n in stage
        ]
        for stage in STAGES
    ]
    with resources.files(__package__).joinpath("lpips_vgg.npz").open("rb") as file:
        channels = list(np.load(file).values())
    backbone, channels = jax.device_put((backbone, channels))

    def distance(pictures: np.ndarray, references: np.ndarray) -> np.ndarray:
        # One picture at a time: a large grid's first stage alone takes 256 bytes a pixel.
        distances = []
        for index, picture in enumerate(pictures):
            if index < len(references):
                reference = _features(backbone, references[index])
            distances.append(_compare(channels, _features(backbone, picture), reference))
        return np.array(distances)

    return distance


@jax.jit
def _features(backbone: list, picture: jax.Array) -> list[jax.Array]:
    x = (picture[None, :, :, None] - jnp.array(_SHIFT)) / jnp.array(_SCALE)
    features = []
    for stage in backbone:
        for kernel, bias in stage:
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"), precision="highest"
            )
            x = jax.nn.relu(x + bias)
        features.append(x / (jnp.linalg.norm(x, axis=-1, keepdims=True) + 1e-10))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    return features


@jax.jit
def _compare(channels: list[jax.Array], a: list[jax.Array], b: list[jax.Array]) -> jax.Array:
    stages = zip(channels, a, b, strict=True)
    return jnp.stack([(w * jnp.square(x - y)).sum(-1).mean() for w, x, y in stages]).sum()
