"""Weights tied so that a flipped or turned image gives the flipped or turned answer.

Features come in eights, one for each way of laying a square down. Every patch then teaches all
eight, and the network runs as any other does.
"""

from collections.abc import Callable, Container
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

# Together these give all eight ways.
Move = Literal["flip down", "flip across", "transpose"]
MOVES: tuple[Move, ...] = ("flip down", "flip across", "transpose")
# Takes channel numbers to where a move sends them.
Channels = Callable[[Tensor, Move], Tensor]


def _moved(squares: Tensor, move: Move) -> Tensor:
    if move == "transpose":
        return squares.transpose(-2, -1)
    return squares.flip(-2 if move == "flip down" else -1)


def features(channels: Tensor, move: Move) -> Tensor:
    """Each eight is a square's four corners, and those of its transpose."""
    eights = _moved(channels.view(-1, 2, 2, 2), move)
    return (eights.flip(1) if move == "transpose" else eights).flatten()


def mostly_features(channels: Tensor, move: Move) -> Tensor:
    """A quarter or so have no direction. Colour and class would each use up an eight."""
    plain = 8 * round(len(channels) / 32)
    return torch.cat([channels[:plain], features(channels[plain:], move)])


def planes(channels: Tensor, _move: Move) -> Tensor:
    """Planes that have no direction."""
    return channels


def pixels(channels: Tensor, move: Move) -> Tensor:
    """The four pixels of a square, then any planes that have no direction."""
    return torch.cat([_moved(channels[:4].view(2, 2), move).flatten(), channels[4:]])


def squares(channels: Tensor, move: Move) -> Tensor:
    """The four pixels of a square, for each of several maps."""
    return _moved(channels.view(-1, 2, 2), move).flatten()


def axes(channels: Tensor, move: Move) -> Tensor:
    """Pairs of one value down and one across."""
    return channels.view(-1, 2).flip(1).flatten() if move == "transpose" else channels


def tie(layer: nn.Module, inputs: Channels = features, outputs: Channels = features) -> None:
    """Make a convolution or a batch norm symmetric, and keep it so by sharing its gradients."""
    for weight in layer.parameters():
        orbits = _orbits(weight.shape, inputs, outputs)
        share = partial(_shared, orbits=orbits, sizes=orbits.bincount()[orbits])
        weight.data = share(weight.data)
        weight.register_hook(share)


def tie_all(network: nn.Module, first: Container[object], last: Container[object]) -> None:
    """Tie a network whose `first` layers take planes, and whose `last` give squares of pixels."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d | nn.BatchNorm2d | nn.BatchNorm3d):
            inputs = planes if layer in first else mostly_features
            tie(layer, inputs, squares if layer in last else mostly_features)


def _orbits(shape: torch.Size, inputs: Channels, outputs: Channels) -> Tensor:
    """A number for each weight, the same for those that moves take into each other."""
    orbits = torch.arange(shape.numel()).view(shape)
    for move in MOVES:
        moved = orbits[outputs(torch.arange(shape[0]), move)]
        if len(shape) > 1:
            moved = _moved(moved[:, inputs(torch.arange(shape[1]), move)], move)
        orbits = torch.minimum(orbits, moved)
    return orbits.flatten()


def _shared(values: Tensor, orbits: Tensor, sizes: Tensor) -> Tensor:
    """Each value replaced by its orbit's mean."""
    flat = values.flatten()
    sums = torch.zeros_like(flat).index_add_(0, orbits, flat).index_select(0, orbits)
    return torch.empty_like(values).copy_((sums / sizes).view(values.shape))
