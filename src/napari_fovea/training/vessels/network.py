"""One small residual U-Net, trained once for each kind of image."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.training import onnx_files, symmetry
from napari_fovea.training.layers import Residual, channels_last, normed_convolution
from napari_fovea.vessels.segmentation.scene import Kind

PLANES: dict[Kind, int] = {"fundus": 1, "microscopy": 2, "volume": 6}
FUNDUS_WIDTHS, FLUORESCENCE_WIDTHS = (32, 48, 64, 64), (24, 40, 64, 64)


class VesselNetwork(nn.Module):
    """From planes of local contrast to the logit that each pixel is vessel.

    Its levels are at 1/2, 1/4, 1/8 and 1/16 of the size. Nothing runs at full size, where it costs
    most.
    """

    def __init__(self, kind: Kind) -> None:
        super().__init__()
        self.planes = PLANES[kind]
        widths = FUNDUS_WIDTHS if kind == "fundus" else FLUORESCENCE_WIDTHS
        steps = list(pairwise(widths))
        self.stem = normed_convolution(self.planes, widths[0], 6, 2)
        self.encoders = nn.ModuleList(Residual(width) for width in widths)
        self.downs = nn.ModuleList(normed_convolution(fine, coarse, 2, 2) for fine, coarse in steps)
        self.ups = nn.ModuleList(normed_convolution(coarse, fine, 1) for fine, coarse in steps)
        self.decoders = nn.ModuleList(Residual(width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4, 3, padding=1)

    def keep_symmetric(self) -> None:
        """Tie the weights from here on, so that a flipped or turned image gives the same mask."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                inputs = symmetry.planes if layer is self.stem[0] else symmetry.features
                outputs = symmetry.pixels if layer is self.head else symmetry.features
                symmetry.tie(layer, inputs, outputs)

    def forward(self, contrast: Tensor) -> Tensor:
        features = self.encoders[0](functional.relu(self.stem(channels_last(contrast))))
        skipped = []
        for level, down in enumerate(self.downs):
            skipped.append(features)
            features = self.encoders[level + 1](functional.relu(down(features)))
        for level in reversed(range(len(skipped))):
            coarse = functional.interpolate(self.ups[level](features), scale_factor=2.0)
            features = self.decoders[level](skipped[level] + coarse)
        return functional.pixel_shuffle(self.head(features), 2)


def to_onnx(network: VesselNetwork) -> bytes:
    """The file that holds `network`, for images whose sides are multiples of 16."""
    examples = {"contrast": torch.zeros(1, network.planes, 64, 96)}
    return onnx_files.export(network, examples, ["logits"], {})
