"""A small call of each operation, which compiles its kernels and serves the contract test."""

from typing import Any

import numpy as np

from napari_fovea.core.image import Image
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.operation import Operation


def example_of(operation: Operation) -> dict[str, Any]:
    """Keywords for `operation`: a phantom for each image, unless its module has an `example()`."""
    if hasattr(operation.module, "example"):
        return dict(operation.module.example())
    required = [name for name, slot in operation.slots.items() if slot.is_required]
    return {
        name: [phantom(place), phantom(place + 1)]
        if operation.slots[name].takes_several
        else phantom(place)
        for place, name in enumerate(required)
    }


def phantom(seed: int = 0, side: int = 128) -> Image:
    """Bright winding lines on a mottled ground, in uint16. The `seed` changes only the noise."""
    scene = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    winding, mottle = gaussian(scene[0], 9.0), gaussian(scene[1], 2.0)
    distance = np.abs(winding) / (np.hypot(*np.gradient(winding)) + 1e-6)
    light = 200 + 600 * np.exp(-((distance / 2.5) ** 2)) + 30 * mottle / mottle.std()
    return Image(np.random.default_rng(seed).poisson(light).astype(np.uint16))
