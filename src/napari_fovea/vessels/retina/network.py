"""The retinal network, run on one photograph."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from napari_fovea.core.execution.inference import load_network
from napari_fovea.core.image.arrays import Float32Array, Mask

MODEL_PATH = Path(__file__).with_name("retina.onnx")
# The coarsest level's stride: the sides of what the network sees are multiples of it.
STRIDE = 32
# The width in pixels at which the network sees a camera's usual field of 45 degrees.
FIELD_DIAMETER = 800
WHITE_PERCENTILE = 99.5


class RetinaLogits(NamedTuple):
    """The network's (Y, X) logits, which mean nothing outside the field of view."""

    vessel: Float32Array
    artery: Float32Array
    """Artery against vein. It holds on vessels only."""
    disc: Float32Array
    fovea: Float32Array
    fundus: Float32Array
    """That the picture here is a retina with dark vessels."""


def retina_logits(samples: Float32Array, field: Mask) -> RetinaLogits:
    """Runs the network on a photograph at the size that it is given.

    Parameters
    ----------
    samples
        (1 or 3, Y, X) grey or RGB values in any unit, with black at zero and dark vessels. Resize
        them first so that a field of 45 degrees is about `FIELD_DIAMETER` pixels wide.
    field
        (Y, X), true in the field of view less its rim. Other pixels have no effect, and may be NaN.

    Returns
    -------
    RetinaLogits
        On the pixels of `field`.
    """
    rows, columns = field.shape
    image = np.zeros((1, 3, rows + -rows % STRIDE, columns + -columns % STRIDE), np.float32)
    inside = np.zeros_like(image[:, :1])
    inside[..., :rows, :columns] = field
    np.copyto(image[0, :, :rows, :columns], samples, where=field)
    lit = image[0, :, ::3, ::3].max(axis=0)[inside[0, 0, ::3, ::3] > 0]
    if lit.size and (white := np.percentile(lit, WHITE_PERCENTILE)) > 0:
        image /= white
    logits, fundus = load_network(MODEL_PATH)(
        {"image": image, "field": inside}, ["logits", "fundus"]
    )
    return RetinaLogits(*np.concatenate([logits, fundus], axis=1)[0, :, :rows, :columns])
