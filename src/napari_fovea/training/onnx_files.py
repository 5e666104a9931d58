"""A network as one ONNX file, and back: the file keeps every weight under its PyTorch name."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from napari_fovea.core.errors import InputError


def export(
    network: nn.Module,
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    metadata: Mapping[str, str],
) -> bytes:
    """The file's content, batch norm left unfolded and convolutions stored in half precision.

    `examples` has a tensor for each input, the image first. Sides may vary, unless they are 1.
    """
    sides = {
        name: {
            axis: "ZYX"[axis - value.dim()]
            for axis in range(2, value.dim())
            if value.shape[axis] > 1
        }
        for name, value in examples.items()
    }
    file = io.BytesIO()
    # The tracing exporter warns that it is old, but takes one second where the new takes twenty.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network.eval(),
            tuple(examples.values()),
            file,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_axes=sides | dict.fromkeys(outputs, next(iter(sides.values()))),
            opset_version=18,
            dynamo=False,
            # These leave each weight an input with its own name, neither folded nor merged.
            export_params=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    model = onnx.load_from_string(file.getvalue())
    _store_weights(model.graph, network.state_dict())
    helper.set_model_props(model, dict(metadata))
    return bytes(model.SerializeToString())


def _store_weights(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    halved = set()
    for entry in [entry for entry in graph.input if entry.name in weights]:
        graph.input.remove(entry)
        value = weights[entry.name]
        if value.dim() >= 4:
            halved.add(entry.name)
            value = value.half()
        graph.initializer.append(numpy_helper.from_array(value.cpu().numpy(), entry.name))
    for node in graph.node:
        node.input[:] = [f"{name}.float" if name in halved else name for name in node.input]
    for name in sorted(halved):
        cast = helper.make_node("Cast", [name], [f"{name}.float"], to=onnx.TensorProto.FLOAT)
        graph.node.insert(0, cast)


def load_weights(network: nn.Module, path: Path) -> None:
    """Give `network` the weights and batch-norm statistics in `path`. Nothing is unpickled."""
    stored = {
        tensor.name: torch.tensor(numpy_helper.to_array(tensor))
        for tensor in onnx.load(path, load_external_data=False).graph.initializer
    }
    own = network.state_dict()
    names = [name for name in own if not name.endswith("num_batches_tracked")]
    if any(name not in stored or stored[name].shape != own[name].shape for name in names):
        raise InputError(f"{path.name} holds other layers than this network: start from another.")
    network.load_state_dict(own | {name: stored[name] for name in names})


def with_weights(content: bytes, network: nn.Module) -> bytes:
    """A file's `content`, with the weights of `network` in place of its own."""
    model, weights = onnx.load_from_string(content), network.state_dict()
    for tensor in model.graph.initializer:
        if tensor.name in weights:
            value = weights[tensor.name].cpu().numpy()
            stored = value.astype(helper.tensor_dtype_to_np_dtype(tensor.data_type))
            tensor.CopyFrom(numpy_helper.from_array(stored, tensor.name))
    return bytes(model.SerializeToString())
