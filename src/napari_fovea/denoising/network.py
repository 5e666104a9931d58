"""The denoising network's file, and one pass of it over a plane."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.inference import Network, load_network
from napari_fovea.core.image.arrays import Float32Array

SHIPPED_MODEL = Path(__file__).with_name("denoiser.onnx")
FORMAT_KEY = "fovea_denoiser_format"
FORMAT_VERSION = 1
# The coarsest level's stride: the sides of what the network sees are multiples of it.
STRIDE = 8


def load_denoiser(path: Path | None = None) -> Network:
    """The shipped network, or the one that Train Denoiser saved as `path`."""
    path = Path(path or SHIPPED_MODEL)
    network = load_network(path)
    version = network.metadata.get(FORMAT_KEY)
    if version is None:
        raise InputError(f"{path.name} is not a Fovea denoiser: choose one from Train Denoiser.")
    if version != str(FORMAT_VERSION):
        raise InputError(f"{path.name} has model format {version}: update napari-fovea to use it.")
    return network


def predict(
    network: Network, plane: Float32Array, level: Float32Array, correlation: tuple[float, ...]
) -> tuple[Float32Array, Float32Array]:
    """The noise in `plane`, and each pixel's chance of lying on an edge."""
    rows, columns = plane.shape
    padding = (0, -rows % STRIDE), (0, -columns % STRIDE)
    inputs = {
        "image": np.pad(plane, padding, "reflect")[None, None],
        "noise_level": np.pad(level, padding, "reflect")[None, None],
        "correlation": np.array(correlation, np.float32).reshape(1, -1, 1, 1),
    }
    noise, edge_logits = network(inputs, ["noise", "edge_logits"])
    return noise[0, 0, :rows, :columns], expit(edge_logits[0, 0, :rows, :columns])
