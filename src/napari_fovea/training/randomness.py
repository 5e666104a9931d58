"""Random settings and fields, drawn on PyTorch's default device so that nothing waits for it."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional


def uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)


def log_uniform(low: float, high: float, *shape: int) -> Tensor:
    return uniform(math.log(low), math.log(high), *shape).exp_()


def chance(probability: float, *shape: int) -> Tensor:
    return torch.rand(shape) < probability


def sometimes(probability: float, low: float, high: float, *shape: int) -> Tensor:
    """A uniform setting, or else zero."""
    return chance(probability, *shape) * uniform(low, high, *shape)


def hills(count: int, planes: int, cells: int, side: int) -> Tensor:
    """(count, planes, side, side) smooth fields of about unit size, `cells` hills across."""
    # Two products are quicker than interpolating each field.
    nodes = torch.eye(cells)[None, None]
    basis = functional.interpolate(nodes, (side, cells), mode="bicubic")[0, 0]
    fields: Tensor = basis @ (torch.randn(count, planes, cells, cells) @ basis.T)
    return fields


def flipped(*layers: Tensor) -> list[Tensor]:
    """(batch, channel, ...) `layers` with square slices, each crop flipped and turned at random."""
    rank = layers[0].dim()
    each = (len(layers[0]), *(1,) * (rank - 1))
    turn = chance(0.5, *each)
    moved = [torch.where(turn, layer.mT, layer) for layer in layers]
    for axis in range(2, rank):
        flip = chance(0.5, *each)
        moved = [torch.where(flip, layer.flip(axis), layer) for layer in moved]
    return [layer.contiguous() for layer in moved]


class ExamplePool:
    """Examples that cost more to make than to learn from, so each is drawn several times.

    `make` gives one lot: tensors with a row for each example. The pool holds `lots` of them.
    """

    def __init__(self, make: Callable[[], Sequence[Tensor]], lots: int) -> None:
        self._make, self._lots, self._oldest = make, lots, 0
        self._columns = [
            torch.cat(rows) for rows in zip(*(make() for _ in range(lots)), strict=True)
        ]

    def draw(self, count: int) -> list[Tensor]:
        chosen = torch.randint(len(self._columns[0]), (count,))
        return [column[chosen] for column in self._columns]

    def renew(self) -> None:
        """Make a lot in place of the oldest."""
        for column, rows in zip(self._columns, self._make(), strict=True):
            column.chunk(self._lots)[self._oldest].copy_(rows)
        self._oldest = (self._oldest + 1) % self._lots
