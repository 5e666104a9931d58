from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch

import napari_fovea as fovea
from napari_fovea.denoising.network import SHIPPED_MODEL, SHIPPED_STACK_MODEL
from napari_fovea.training import onnx_files
from napari_fovea.training.denoiser import export
from napari_fovea.training.denoiser.network import Denoiser
from napari_fovea.training.denoiser.stack_network import StackDenoiser
from napari_fovea.training.retina.network import RetinaNetwork
from napari_fovea.training.tubes.network import TubeNetwork, to_onnx
from napari_fovea.vessels.retina.network import MODEL_PATH as RETINA_MODEL
from napari_fovea.vessels.segmentation.network import PLANE_MODEL, VOLUME_MODEL

PLANE, TERMS = (1, 1, 40, 56), (1, 4, 1, 1)
SHIPPED = {
    "single": (SHIPPED_MODEL, Denoiser, [PLANE, PLANE, TERMS]),
    "stack": (
        SHIPPED_STACK_MODEL,
        StackDenoiser,
        [PLANE, (1, 8, 40, 56), (1, 8, 1, 1), PLANE, TERMS],
    ),
    "retina": (RETINA_MODEL, RetinaNetwork, [(1, 3, 96, 64), (1, 1, 96, 64)]),
    "plane": (PLANE_MODEL, partial(TubeNetwork, 2), [(1, 1, 64, 96)]),
    "volume": (VOLUME_MODEL, partial(TubeNetwork, 3), [(1, 1, 8, 32, 64), (1,)]),
}


def assert_same_answer(model, network, shapes, rng):
    values = [rng.uniform(0.1, 0.5, shape).astype(np.float32) for shape in shapes]
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [entry.name for entry in session.get_inputs()]
    found = session.run(None, dict(zip(names, values, strict=True)))[0]
    with torch.no_grad():
        expected = network.eval()(*map(torch.tensor, values))
    expected = expected[0] if isinstance(expected, tuple) else expected
    np.testing.assert_allclose(found, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize("name", SHIPPED)
def test_each_shipped_file_loads_back_into_pytorch(name, rng):
    path, new_network, shapes = SHIPPED[name]
    network = new_network()
    onnx_files.load_weights(network, path)
    assert_same_answer(path, network, shapes, rng)
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.parametrize("shapes", [[(1, 1, 32, 96)], [(1, 1, 8, 64, 32), (1,)]])
def test_an_exported_file_takes_other_sizes_and_other_weights(shapes, rng):
    first, other = (TubeNetwork(len(shapes) + 1) for _ in range(2))
    assert_same_answer(onnx_files.with_weights(to_onnx(first), other), other, shapes, rng)


def test_a_file_of_other_layers_is_not_trained_on():
    with pytest.raises(fovea.InputError, match="other layers"):
        export.load_weights(StackDenoiser(), RETINA_MODEL)


@pytest.mark.parametrize("start", [SHIPPED_MODEL, SHIPPED_STACK_MODEL])
def test_without_neighbours_a_stack_network_started_from_either_file_is_a_single_one(start):
    stack = StackDenoiser().eval()
    export.load_weights(stack, start)
    single = stack.single()
    if start == SHIPPED_MODEL:
        onnx_files.load_weights(single, start)
    image, level, correlation = torch.rand(PLANE), torch.full(PLANE, 0.2), torch.zeros(TERMS)
    alone = stack(image, torch.rand(1, 8, 40, 56), torch.zeros(1, 8, 1, 1), level, correlation)
    torch.testing.assert_close(alone[0], single(image, level, correlation)[0], atol=1e-4, rtol=0)
