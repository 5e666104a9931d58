"""The denoiser's two model files."""

from pathlib import Path

import onnx
import torch

from napari_fovea.denoising.network import FORMAT_KEY, GROUPS, SINGLE_FORMAT, STACK_FORMAT
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser.network import CORRELATION_TERMS, Denoiser
from napari_fovea.training.denoiser.stack_network import StackDenoiser


def to_onnx(network: Denoiser | StackDenoiser) -> bytes:
    """The file that holds `network`, for images whose sides are multiples of its stride."""
    is_stack = isinstance(network, StackDenoiser)
    examples = {"image": torch.zeros(1, 1, 32, 48)}
    if is_stack:
        examples["neighbours"] = torch.zeros(1, len(GROUPS), 32, 48)
        examples["counts"] = torch.ones(1, len(GROUPS), 1, 1)
    examples["noise_level"] = torch.ones(1, 1, 32, 48)
    examples["correlation"] = torch.zeros(1, CORRELATION_TERMS, 1, 1)
    version = {FORMAT_KEY: str(STACK_FORMAT if is_stack else SINGLE_FORMAT)}
    return onnx_files.export(network, examples, ["noise", "edge_logits"], version)


def load_weights(network: StackDenoiser, path: Path) -> None:
    """Give `network` the weights in `path`. A single-image file has none for the merging."""
    if "neighbours" in (
        entry.name for entry in onnx.load(path, load_external_data=False).graph.input
    ):
        onnx_files.load_weights(network, path)
    else:
        single = Denoiser()
        onnx_files.load_weights(single, path)
        network.adopt(single)
