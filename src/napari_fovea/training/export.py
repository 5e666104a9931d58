"""The network as one ONNX file, and back: the file keeps every weight under its PyTorch name."""

from pathlib import Path

import onnx
import torch
from onnx import numpy_helper

from napari_fovea.denoising.network import FORMAT_KEY, FORMAT_VERSION
from napari_fovea.training.network import CORRELATION_TERMS, STRIDE, Denoiser


def to_onnx(network: Denoiser) -> onnx.ModelProto:
    """`network` for images whose sides are multiples of its stride, batch norm left unfolded."""
    rows, columns = (STRIDE * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    sides = {2: rows, 3: columns}
    example = torch.zeros(1, 1, 64, 96), torch.ones(1, 1, 64, 96)
    program = torch.onnx.export(
        network.eval(),
        (*example, torch.zeros(1, CORRELATION_TERMS, 1, 1)),
        input_names=["image", "noise_level", "correlation"],
        output_names=["noise", "edge_logits"],
        dynamic_shapes=(sides, sides, None),
        opset_version=18,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    # The exporter records stack traces, and with them the paths of the machine it ran on.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    onnx.helper.set_model_props(model, {FORMAT_KEY: str(FORMAT_VERSION)})
    return model


def from_onnx(path: Path) -> Denoiser:
    """The network in `path`, ready to train on."""
    stored = {
        tensor.name: torch.tensor(numpy_helper.to_array(tensor))
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    }
    network = Denoiser()
    names = [name for name in network.state_dict() if not name.endswith("num_batches_tracked")]
    network.load_state_dict(network.state_dict() | {name: stored[name] for name in names})
    return network.eval()
