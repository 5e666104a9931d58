"""Least squares on the graph whose nodes are tiles and whose edges are pairs."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import spsolve

from napari_fovea.core.numerics.transforms import Float64Array
from napari_fovea.stitching.correlation import Integers

MOST_DENSE_NODES = 200


def fit_differences(
    pairs: Integers,
    differences: Float64Array,
    weights: Float64Array,
    prior: Float64Array,
    prior_weight: float,
) -> Float64Array:
    """A value a node, such that second minus first is near `differences`, and each near `prior`."""
    count, (first, second) = len(prior), pairs.T
    pulls = weights * (differences - (prior[second] - prior[first]))
    right = np.bincount(second, pulls, count) - np.bincount(first, pulls, count)
    nodes = np.arange(count)
    rows = np.concatenate([first, second, first, second, nodes])
    columns = np.concatenate([first, second, second, first, nodes])
    entries = np.concatenate([weights, weights, -weights, -weights, np.full(count, prior_weight)])
    if count <= MOST_DENSE_NODES:  # SciPy takes longer to build a small matrix than to solve it.
        dense = np.bincount(rows * count + columns, entries, count**2).reshape(count, count)
        return np.asarray(prior + np.linalg.solve(dense, right))
    laplacian = sparse.csc_array((entries, (rows, columns)), (count, count))
    return np.asarray(prior + spsolve(laplacian, right))


def components(pairs: Integers, count: int) -> Integers:
    """A number for each node, shared by all that `pairs` connect."""
    edges = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return np.asarray(connected_components(edges, directed=False)[1], np.int64)
