"""Layers and tensor operations that several networks and recipes share."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

BLUR_MARGIN = 16


def low_precision(planes: Tensor) -> torch.autocast:
    """A context in which a CUDA GPU convolves in bfloat16. Most CPUs are far slower in it."""
    return torch.autocast("cuda", torch.bfloat16, enabled=planes.is_cuda, cache_enabled=False)


def channels_last(planes: Tensor) -> Tensor:
    """`planes` in the order in which convolutions run fastest. A model file has no such order."""
    if torch.onnx.is_in_onnx_export():
        return planes
    order = torch.channels_last if planes.dim() == 4 else torch.channels_last_3d
    return planes.contiguous(memory_format=order)


def enlarged(planes: Tensor, factor: int) -> Tensor:
    larger: Tensor = functional.interpolate(planes, scale_factor=float(factor), mode="bilinear")
    return larger


def frequencies(side: int) -> tuple[Tensor, Tensor]:
    """Cycles per pixel, down and across, of the real Fourier transform of a square."""
    return torch.fft.fftfreq(side)[:, None], torch.fft.rfftfreq(side)


def blurred(squares: Tensor, sigma: Tensor | float) -> Tensor:
    """(batch, channel, side, side) `squares` under a Gaussian, whose width may differ for each."""
    padded = functional.pad(squares, (BLUR_MARGIN,) * 4, mode="reflect")
    down, across = frequencies(padded.shape[-1])
    response = torch.exp(-2 * math.pi**2 * sigma**2 * (down**2 + across**2))
    smooth: Tensor = torch.fft.irfft2(torch.fft.rfft2(padded) * response)
    return smooth[..., BLUR_MARGIN:-BLUR_MARGIN, BLUR_MARGIN:-BLUR_MARGIN]


def normed_convolution(
    inputs: int, outputs: int, size: tuple[int, ...] = (3, 3), stride: tuple[int, ...] | None = None
) -> nn.Sequential:
    """With its batch norm. `size` has two sides for a plane, and three for a volume."""
    layer, norm = (nn.Conv2d, nn.BatchNorm2d) if len(size) == 2 else (nn.Conv3d, nn.BatchNorm3d)
    stride = stride or (1,) * len(size)
    padding = tuple((side - step) // 2 for side, step in zip(size, stride, strict=True))
    return nn.Sequential(
        layer(inputs, outputs, size, stride, padding, bias=False),  # type: ignore[arg-type]
        norm(outputs),
    )


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = normed_convolution(width, width), normed_convolution(width, width)
        nn.init.constant_(self.second.get_parameter("1.weight"), 0.3)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.second(functional.relu(self.first(features))))
