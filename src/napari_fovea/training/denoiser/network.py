"""Tang's multi-scale denoiser: a denoising module fed by an edge module."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.denoising.network import STRIDE
from napari_fovea.training import symmetry
from napari_fovea.training.layers import channels_last, enlarged

DENOISING_WIDTHS = (32, 64, 96)
EDGE_WIDTHS = (8, 16, 24)
CORRELATION_TERMS = 4
# The four pixels of a square, and two of the noise level.
PLANES = 6


def _conv(inputs: int, outputs: int, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


def spread(blocks: Tensor) -> Tensor:
    """Smooth one value a block over its neighbours, and interpolate it to every pixel."""
    smooth = functional.avg_pool2d(blocks, 3, 1, 1, count_include_pad=False)
    return enlarged(smooth, STRIDE)


def local_contrast(image: Tensor, noise_level: Tensor) -> tuple[Tensor, Tensor]:
    """The image less its local mean, and the local size of that difference.

    The network sees only ratios of these, so gain, offset and bit depth cannot change its answer.
    """
    detail = image - spread(functional.avg_pool2d(image, STRIDE))
    energy = functional.avg_pool2d(detail * detail + noise_level * noise_level, STRIDE)
    return detail, spread(energy.sqrt())


def input_planes(image: Tensor, noise_level: Tensor) -> tuple[Tensor, Tensor]:
    """What the network sees of `image`, at half its resolution, and the unit that this is in."""
    detail, contrast = local_contrast(image, noise_level)
    # The noise sets the unit, unless the scene is so strong that it would swamp the gates.
    unit = (4 * noise_level * noise_level + contrast * contrast / 16).sqrt()
    noise_map = functional.avg_pool2d(noise_level / unit, 2)
    planes = [
        functional.pixel_unshuffle(2 * detail / unit, 2),
        4 * noise_map - 2,
        # The logarithm tells faint noise levels apart.
        0.5 * torch.log(noise_map + 0.01) + 0.5,
    ]
    return torch.cat(planes, 1), unit


class GatedBlock(nn.Module):
    """A convolution whose features gate each other, as a Wiener filter does, added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gather = _conv(width, width)
        self.gate = nn.Conv2d(width, width, 1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.mix = nn.Conv2d(width, width, 1)
        self.mix.weight.data *= 0.3

    def forward(self, features: Tensor) -> Tensor:
        gathered = self.gather(features)
        change: Tensor = self.mix(gathered * self.norm(self.gate(gathered)).sigmoid())
        return features + change


def _blocks(width: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(GatedBlock(width) for _ in range(count)))


class EdgeModule(nn.Module):
    """A max-pool after every two convolutions, with a side edge map at each scale."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(before, width), nn.ReLU(), _conv(width, width), nn.ReLU())
            for before, width in zip((inputs, *EDGE_WIDTHS[:-1]), EDGE_WIDTHS, strict=True)
        )
        # Four outputs a position, shuffled into a map of twice the stage's resolution.
        self.sides = nn.ModuleList(nn.Conv2d(width, 4, 1) for width in EDGE_WIDTHS)
        self.fusion = nn.Conv2d(len(EDGE_WIDTHS), 1, 1)
        nn.init.constant_(self.fusion.weight, 1 / len(EDGE_WIDTHS))

    def forward(self, features: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each scale's features, and the edge logits: the fused map, then the side maps."""
        scales, sides = [], []
        for level, (stage, side) in enumerate(zip(self.stages, self.sides, strict=True)):
            features = stage(functional.max_pool2d(features, 2) if level else features)
            scales.append(features)
            logits = functional.pixel_shuffle(side(features), 2)
            if level:
                logits = enlarged(logits, 2**level)
            sides.append(logits)
        stacked = torch.cat(sides, 1)
        return scales, torch.cat([self.fusion(stacked), stacked], 1)


class DenoisingModule(nn.Module):
    """A three-level residual U-Net that starts at half resolution and predicts the noise."""

    def __init__(self, inputs: int, feeds: tuple[int, ...] = EDGE_WIDTHS) -> None:
        super().__init__()
        fine, middle, coarse = DENOISING_WIDTHS
        self.head = _conv(inputs, fine)
        self.from_edges = nn.ModuleList(
            nn.Conv2d(edge, width, 1, bias=False)
            for edge, width in zip(feeds, DENOISING_WIDTHS, strict=True)
        )
        self.from_correlation = nn.Conv2d(CORRELATION_TERMS, fine, 1, bias=False)
        self.encode_fine, self.decode_fine = _blocks(fine, 1), _blocks(fine, 3)
        self.encode_middle, self.decode_middle = _blocks(middle, 2), _blocks(middle, 2)
        self.bottom = _blocks(coarse, 4)
        self.to_middle = nn.Conv2d(fine, middle, 2, 2)
        self.to_coarse = nn.Conv2d(middle, coarse, 2, 2)
        self.from_coarse = nn.Conv2d(coarse, middle, 1)
        self.from_middle = nn.Conv2d(middle, fine, 1)
        self.tail = _conv(fine, 4)

    def forward(self, planes: Tensor, correlation: Tensor, edge_features: list[Tensor]) -> Tensor:
        edges = [feed(scale) for feed, scale in zip(self.from_edges, edge_features, strict=True)]
        fine = self.encode_fine(self.head(planes) + edges[0] + self.from_correlation(correlation))
        middle = self.encode_middle(self.to_middle(fine) + edges[1])
        coarse = self.bottom(self.to_coarse(middle) + edges[2])
        middle = self.decode_middle(middle + enlarged(self.from_coarse(coarse), 2))
        fine = self.decode_fine(fine + enlarged(self.from_middle(middle), 2))
        return functional.pixel_shuffle(self.tail(fine), 2)


class Denoiser(nn.Module):
    """Both modules, in the image's own units."""

    def __init__(self) -> None:
        super().__init__()
        self.edge_module = EdgeModule(PLANES)
        self.denoising_module = DenoisingModule(PLANES)

    def keep_symmetric(self) -> None:
        """Tie the weights from here on, so that flips and quarter turns commute with denoising."""
        edges, denoising = self.edge_module, self.denoising_module
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d) and layer is not edges.fusion:
                inputs = symmetry.features
                if layer is denoising.from_correlation:
                    inputs = symmetry.axes
                elif isinstance(layer, nn.Conv2d) and layer.in_channels == PLANES:
                    inputs = symmetry.pixels
                is_last = layer is denoising.tail or layer in edges.sides
                symmetry.tie(layer, inputs, symmetry.pixels if is_last else symmetry.features)

    def forward(
        self, image: Tensor, noise_level: Tensor, correlation: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Predict the noise and the edges.

        Parameters
        ----------
        image, noise_level
            (N, 1, H, W): the pixels, and each one's standard deviation, above zero.
        correlation
            (N, 4, 1, 1): the noise's correlation 1 pixel down, 1 across, 2 down and 2 across.

        Returns
        -------
        noise : (N, 1, H, W)
        edge_logits : (N, 4, H, W), the fused map first
        """
        planes = channels_last(input_planes(image, noise_level)[0])
        edge_features, edge_logits = self.edge_module(planes)
        # A whole plane, since a broadcast sum takes onnxruntime off its fast path.
        correlation = 2 * correlation * torch.ones_like(planes[:, :1])
        return self.denoising_module(planes, correlation, edge_features) * noise_level, edge_logits
