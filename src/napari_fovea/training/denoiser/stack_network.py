"""The denoiser for movies and stacks: merge a frame with its neighbours, then denoise that."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from napari_fovea.denoising.network import GROUPS, STRIDE
from napari_fovea.training.denoiser.network import (
    CORRELATION_TERMS,
    EDGE_WIDTHS,
    PLANES,
    Denoiser,
    DenoisingModule,
    EdgeModule,
    GatedBlock,
    input_planes,
    spread,
)
from napari_fovea.training.layers import channels_last, enlarged, low_precision

MERGING_WIDTHS = (32, 64, 64)


class MergingModule(nn.Module):
    """A small U-Net that says, at each place, how far each neighbour shows the same scene."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = MERGING_WIDTHS
        self.head = nn.Conv2d(5 * len(GROUPS) + PLANES + 2, fine, 3, padding=1)
        self.from_settings = nn.Conv2d(len(GROUPS) + CORRELATION_TERMS, fine, 1, bias=False)
        self.encode_fine, self.decode_fine = GatedBlock(fine), GatedBlock(fine)
        self.encode_middle, self.decode_middle = GatedBlock(middle), GatedBlock(middle)
        self.bottom = nn.Sequential(GatedBlock(coarse), GatedBlock(coarse))
        self.to_middle = nn.Conv2d(fine, middle, 2, 2)
        self.to_coarse = nn.Conv2d(middle, coarse, 2, 2)
        self.from_coarse = nn.Conv2d(coarse, middle, 1)
        self.from_middle = nn.Conv2d(middle, fine, 1)
        # A logit a neighbour, the share of noise that all frames have in common, and flicker.
        self.tail = nn.Conv2d(fine, len(GROUPS) + 2, 1)
        self.tail.weight.data *= 0.1
        self.tail.bias = nn.Parameter(torch.tensor([-5.0, -4, -2, -1, -1, -2, -4, -5, -3, -2]))

    def forward(self, planes: Tensor, settings: Tensor) -> tuple[list[Tensor], Tensor]:
        fine = self.encode_fine(self.head(planes) + self.from_settings(settings))
        middle = self.encode_middle(self.to_middle(fine))
        coarse = self.bottom(self.to_coarse(middle))
        middle = self.decode_middle(middle + enlarged(self.from_coarse(coarse), 2))
        fine = self.decode_fine(fine + enlarged(self.from_middle(middle), 2))
        return [fine, middle, coarse], self.tail(fine)


class StackDenoiser(nn.Module):
    """The single-frame denoiser, fed with a merged frame and with what the merging saw."""

    def __init__(self) -> None:
        super().__init__()
        self.merging_module = MergingModule()
        self.edge_module = EdgeModule(PLANES)
        feeds = tuple(map(sum, zip(EDGE_WIDTHS, MERGING_WIDTHS, strict=True)))
        self.denoising_module = DenoisingModule(PLANES, feeds)

    def forward(
        self,
        image: Tensor,
        neighbours: Tensor,
        counts: Tensor,
        noise_level: Tensor,
        correlation: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Predict the noise and the edges of `image`.

        Parameters
        ----------
        image, noise_level
            (N, 1, H, W): the frame, and each pixel's standard deviation, above zero.
        neighbours
            (N, 8, H, W): the mean of each of GROUPS, over those of its frames that exist.
        counts
            (N, 8, 1, 1): how many frames each mean holds. A plane of 0 frames is ignored.
        correlation
            (N, 4, 1, 1), as for a single frame.

        Returns
        -------
        noise : (N, 1, H, W)
        edge_logits : (N, 4, H, W), the fused map first
        """
        held = counts.clamp(min=1)
        differences = (neighbours - image) * counts.clamp(max=1)
        planes, unit = input_planes(image, noise_level)
        relative = differences / unit
        surprise = functional.avg_pool2d((differences / noise_level).square(), 2) / (1 + 1 / held)
        surprise = 0.7 * torch.log(surprise + 0.5)
        seen = [
            functional.pixel_unshuffle(2 * relative / (1 + 0.125 * relative.abs()), 2),
            surprise,
            planes,
            surprise.mean(1, keepdim=True),
            torch.ones_like(surprise[:, :1]),
        ]
        settings = torch.cat([torch.log(1 + counts), 2 * correlation], 1)
        with low_precision(image):
            features, logits = self.merging_module(channels_last(torch.cat(seen, 1)), settings)

        logits = logits.float()
        weights = counts * torch.exp(logits[:, :-2].clamp(max=8))
        total = 1 + weights.sum(1, keepdim=True)
        common, flicker = logits[:, -2:-1].sigmoid(), logits[:, -1:].sigmoid()
        independent = (1 + (weights * weights / held).sum(1, keepdim=True)) / (total * total)
        level = noise_level * enlarged((common + (1 - common) * independent).sqrt(), 2)
        change = (enlarged(weights / total, 2) * differences).sum(1, keepdim=True)
        change = change - enlarged(flicker, 2) * spread(functional.avg_pool2d(change, STRIDE))

        planes = channels_last(input_planes(image + change, level)[0])
        with low_precision(image):
            edge_features, edge_logits = self.edge_module(planes)
            # With no neighbour nothing is fed, so the rest is a single-frame denoiser by itself.
            heard = counts.amax(1, keepdim=True).clamp(max=1).to(edge_features[0].dtype)
            pairs = zip(edge_features, features, strict=True)
            fed = [
                torch.cat([edges, heard * merging.to(heard.dtype)], 1) for edges, merging in pairs
            ]
            noise = self.denoising_module(planes, 2 * correlation, fed)
        return noise.float() * level - change, edge_logits.float()

    def single(self) -> Denoiser:
        """The part that runs on a frame with no neighbours."""
        single = Denoiser()
        single.load_state_dict(self._parts_shared_with(single))
        return single.eval()

    def adopt(self, single: Denoiser) -> None:
        """Take the weights of `single`, and as yet feed it nothing of what the merging saw."""
        for feed in self.denoising_module.from_edges.parameters():
            nn.init.zeros_(feed)
        for name, part in self._parts_shared_with(single).items():
            part.copy_(single.state_dict()[name])

    def _parts_shared_with(self, single: Denoiser) -> dict[str, Tensor]:
        own = self.state_dict()
        return {
            name: own[name][tuple(map(slice, value.shape))]
            for name, value in single.state_dict().items()
        }
