"""How a deformation changes volumes, and how it is kept from folding."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.transforms import Deformation

LEAST_VOLUME = 0.1
# The field is smoothed where it folds, ever more widely. After that it is halved until it does not.
SMOOTHING_ROUNDS, HALVING_ROUNDS = 25, 40


def jacobian_determinant(mapping: Deformation) -> Float32Array:
    """At each node, the volume that a unit volume maps to."""
    field, ndim = _in_nodes(mapping), mapping.ndim
    slopes = [
        np.gradient(field, axis=1 + axis) if field.shape[1 + axis] > 1 else 0 * field
        for axis in range(ndim)
    ]
    volumes = np.linalg.det(np.moveaxis(np.array(slopes), (0, 1), (-1, -2)) + np.eye(ndim))
    return np.asarray(volumes * mapping.affine.scale**ndim, np.float32)


def unfolded(mapping: Deformation) -> Deformation:
    """`mapping` with its field smoothed wherever it would fold or nearly so."""
    for done in range(SMOOTHING_ROUNDS + HALVING_ROUNDS):
        checkpoint()
        if not (squeezed := _squeezed(_in_nodes(mapping))).any():
            return mapping
        field, sigma = mapping.field, 1.1**done
        if done < SMOOTHING_ROUNDS:
            share = np.minimum(2 * gaussian(ndi.binary_dilation(squeezed).astype("f4"), sigma), 1)
            field = field + share * (gaussian(field, [0] + [sigma] * mapping.ndim) - field)
        else:
            field = field / np.float32(2)
        mapping = replace(mapping, field=field)
    return replace(mapping, field=np.zeros_like(mapping.field))


def _in_nodes(mapping: Deformation) -> Float32Array:
    """The field as a move from node to node, which comes before the affine."""
    to_nodes = (mapping.affine @ mapping.nodes).inverse().linear
    return np.tensordot(to_nodes.astype(np.float32), mapping.field, 1)


def _squeezed(field: Float32Array) -> Mask:
    """The nodes at which the Jacobian of any cell around them is too small."""
    ndim = len(field)
    padded = np.pad(field, [(0, 0)] + [(1, 1)] * ndim, "edge")
    inner = (slice(None), *[slice(1, -1)] * ndim)
    edges = np.array(
        [
            [way * (np.roll(padded, -way, 1 + axis)[inner] - field) for way in (1, -1)]
            for axis in range(ndim)
        ]
    )
    # No eigenvalue strays further from 1 than this (Gershgorin), which clears most nodes.
    strained = np.abs(edges).sum(axis=2).max(axis=(0, 1)) > 1 - LEAST_VOLUME ** (1 / ndim)
    squeezed = np.zeros(field.shape[1:], bool)
    for corner in product(*edges[..., strained]):
        jacobian = np.moveaxis(np.array(corner), (0, 1), (-1, -2)) + np.eye(ndim)
        squeezed[strained] |= np.linalg.det(jacobian) < LEAST_VOLUME
    return squeezed
