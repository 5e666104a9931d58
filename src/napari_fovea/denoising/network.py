"""The denoising networks' files, and one pass of a network over a plane."""

from pathlib import Path

import numpy as np

from napari_fovea.core.errors import InputError
from napari_fovea.core.execution.inference import Network, load_network
from napari_fovea.core.image.arrays import Float32Array

# The first has the layers of the second that run on a frame with no neighbours, and is quicker.
SHIPPED_MODEL = Path(__file__).with_name("denoiser.onnx")
SHIPPED_STACK_MODEL = Path(__file__).with_name("stack.onnx")
FORMAT_KEY = "fovea_denoiser_format"
SINGLE_FORMAT, STACK_FORMAT = 1, 2
# The coarsest level's stride: the sides of what the network sees are multiples of it.
STRIDE = 8
# Each neighbour plane is the mean of the frames from the first offset to the second, inclusive.
GROUPS = ((-14, -6), (-5, -3), (-2, -2), (-1, -1), (1, 1), (2, 2), (3, 5), (6, 14))


def load_denoiser(path: Path | None = None, stack: bool = False) -> Network:
    """The network saved as `path`, or else the shipped one for a frame or for a `stack`."""
    path = Path(path or (SHIPPED_STACK_MODEL if stack else SHIPPED_MODEL))
    network = load_network(path)
    version = network.metadata.get(FORMAT_KEY)
    if version is None:
        raise InputError(f"{path.name} is not a Fovea denoiser: choose one from Train Denoiser.")
    if version not in (str(SINGLE_FORMAT), str(STACK_FORMAT)):
        raise InputError(f"{path.name} has model format {version}: update napari-fovea to use it.")
    return network


def takes_neighbours(network: Network) -> bool:
    return network.metadata[FORMAT_KEY] == str(STACK_FORMAT)


def to_stride(planes: Float32Array) -> Float32Array:
    """`planes`, mirrored at their far edges until both sides are multiples of `STRIDE`."""
    extra = [(0, -side % STRIDE) for side in planes.shape[-2:]]
    return (
        np.pad(planes, [(0, 0)] * (planes.ndim - 2) + extra, "reflect") if np.any(extra) else planes
    )


def predict(
    network: Network,
    plane: Float32Array,
    level: Float32Array,
    correlation: tuple[float, ...],
    neighbours: tuple[Float32Array, Float32Array] | None = None,
) -> tuple[Float32Array, Float32Array]:
    """The noise in `plane`, and each pixel's chance of lying on an edge.

    `neighbours` has the mean of each of `GROUPS`, and the number of frames in each.
    """
    rows, columns = plane.shape
    inputs = {
        "image": to_stride(plane)[None, None],
        "noise_level": to_stride(level)[None, None],
        "correlation": np.array(correlation, np.float32).reshape(1, -1, 1, 1),
    }
    if takes_neighbours(network):
        means, counts = neighbours or (np.array([plane] * len(GROUPS)), np.zeros(len(GROUPS), "f"))
        inputs |= {"neighbours": to_stride(means)[None], "counts": counts.reshape(1, -1, 1, 1)}
    noise, logits = (
        out[0, 0, :rows, :columns] for out in network(inputs, ["noise", "edge_logits"])
    )
    return noise, 0.5 + 0.5 * np.tanh(0.5 * logits)
