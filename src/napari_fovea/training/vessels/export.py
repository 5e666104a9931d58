"""The vessel networks' model files."""

from pathlib import Path

import torch
from torch.nn import functional

from napari_fovea.training import onnx_files
from napari_fovea.training.vessels.network import VesselNetwork
from napari_fovea.vessels.segmentation.network import STRIDE
from napari_fovea.vessels.segmentation.scene import Kind

PLANES: dict[Kind, int] = {"fundus": 1, "microscopy": 2, "volume": 6}
FUNDUS_WIDTHS, FLUORESCENCE_WIDTHS = (32, 48, 64, 64), (24, 40, 64, 64)


def untrained(kind: Kind) -> VesselNetwork:
    return VesselNetwork(PLANES[kind], FUNDUS_WIDTHS if kind == "fundus" else FLUORESCENCE_WIDTHS)


def to_onnx(network: VesselNetwork) -> bytes:
    """The file that holds `network`, for images whose sides are multiples of its stride."""
    rows, columns = (STRIDE * torch.export.Dim(name, min=2) for name in ("rows", "columns"))
    examples = {"contrast": torch.zeros(1, network.planes, 64, 96)}
    return onnx_files.export(network, examples, ["logits"], ({2: rows, 3: columns},), {})


def from_onnx(path: Path, kind: Kind) -> VesselNetwork:
    """The network in `path`, ready to train on."""
    network = untrained(kind)
    onnx_files.load_weights(network, path)
    return network.eval()


def for_volumes(flat: VesselNetwork) -> VesselNetwork:
    """A volume network that starts as the microscopy network `flat`, blind to other slices."""
    network, weights = untrained("volume"), flat.state_dict()
    new_planes = network.planes - flat.planes
    weights["stem.0.weight"] = functional.pad(weights["stem.0.weight"], (0, 0, 0, 0, 0, new_planes))
    network.load_state_dict(weights)
    return network
