"""The denoiser's model file."""

from pathlib import Path

import torch

from napari_fovea.denoising.network import FORMAT_KEY, FORMAT_VERSION, STRIDE
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser.network import CORRELATION_TERMS, Denoiser


def to_onnx(network: Denoiser) -> bytes:
    """The file that holds `network`, for images whose sides are multiples of its stride."""
    rows, columns = (STRIDE * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    sides = {2: rows, 3: columns}
    examples = {
        "image": torch.zeros(1, 1, 64, 96),
        "noise_level": torch.ones(1, 1, 64, 96),
        "correlation": torch.zeros(1, CORRELATION_TERMS, 1, 1),
    }
    version = {FORMAT_KEY: str(FORMAT_VERSION)}
    outputs = ["noise", "edge_logits"]
    return onnx_files.export(network, examples, outputs, (sides, sides, None), version)


def from_onnx(path: Path) -> Denoiser:
    """The network in `path`, ready to train on."""
    network = Denoiser()
    onnx_files.load_weights(network, path)
    return network.eval()
