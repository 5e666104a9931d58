"""Each kernel against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from registration_scenes import picture, pose, texture, view
from scipy import ndimage as ndi

from napari_fovea.core.numerics.transforms import Affine, rotation
from napari_fovea.registration.deformable.solver import regularised_step
from napari_fovea.registration.linear.fourier_mellin import fourier_mellin
from napari_fovea.registration.linear.refinement import align_neighbours
from napari_fovea.registration.similarity.correlation import (
    SAME_CONTRAST,
    normal_equations,
    patch_sums,
)
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid
from napari_fovea.registration.similarity.orientation import orientation_field, orientation_sums
from napari_fovea.registration.template.eigen_templates import (
    correlate,
    principal_components,
    template_bank,
)

SHAPES = st.sampled_from([(12, 17), (20, 9), (6, 10, 11)])


def pyramid(values):
    return Pyramid(Frame(np.asarray(values, np.float32), Affine.identity(values.ndim)))


def central_differences(values):
    padded, inner = np.pad(values, 1, "edge"), (slice(1, -1),) * values.ndim
    return [np.gradient(padded, axis=axis)[inner] for axis in range(values.ndim)]


@given(SHAPES, st.integers(2, 5), st.integers(0, 99))
def test_patch_sums(shape, side, seed):
    fixed, warped = np.random.default_rng(seed).random((2, *shape), np.float32)
    fixed.flat[seed], warped.flat[seed + 3] = np.nan, np.nan
    slopes = central_differences(fixed)
    slopes[-1][..., [0, -1]] *= 2
    terms = np.array([np.ones(shape), fixed, warped, *slopes])
    terms[:, np.isnan(terms).any(axis=0)] = 0
    expected = np.einsum("a...,b...->...ab", terms, terms)
    for axis, length in enumerate(shape):
        expected = np.add.reduceat(expected, np.arange(0, length, side), axis)
    np.testing.assert_allclose(patch_sums(fixed, warped, [side] * len(shape)), expected, atol=1e-4)


@given(st.integers(0, 99))
def test_a_patch_moves_by_its_own_shift_whatever_the_gain(seed):
    fixed, shift = texture((24, 24), 3, seed), np.array([0.1, -0.15])
    warped = 0.5 * ndi.shift(fixed, -shift, mode="nearest") + 3
    found = normal_equations(patch_sums(fixed, warped, (8, 8)), SAME_CONTRAST)
    middle = (slice(8, 16),) * 2
    assert found.ncc[4] == pytest.approx(
        np.corrcoef(fixed[middle].flat, warped[middle].flat)[0, 1], abs=1e-3
    )
    np.testing.assert_allclose(
        np.linalg.solve(found.hessian[4], found.gradient[4]), shift, atol=0.04
    )


@given(st.integers(0, 99))
def test_the_orientation_field_is_the_doubled_angle_gradient(seed):
    values = texture((20, 30), 1, seed)
    down, across = central_differences(values)
    gradient = (across + 1j * down)[1:-1, 1:-1]
    expected = gradient**2 / (abs(gradient) ** 2 + (2 * np.median(abs(gradient))) ** 2)
    real, imaginary = orientation_field(values)[:, 1:-1, 1:-1]
    np.testing.assert_allclose(real + 1j * imaginary, expected - expected.mean(), atol=0.01)


@pytest.mark.parametrize("shape", [(20, 30), (12, 14, 16)])
def test_orientation_ignores_which_side_is_brighter(shape):
    values = texture(shape)
    np.testing.assert_allclose(
        orientation_field(1 - 3 * values), orientation_field(values), atol=1e-4
    )


@given(SHAPES, st.integers(0, 99))
def test_orientation_sums(shape, seed):
    values = np.random.default_rng(seed).random((2, *shape), np.float32)
    values[1].flat[seed] = np.nan
    fields = np.array([orientation_field(one) for one in values])
    known = (fields[:, 0] != 0).all(axis=0)
    own, other = np.where(known, fields, np.nan)
    rises = [np.diff([own, other], axis=axis) for axis in range(2, fields.ndim)]
    expected = [own * other, own**2, other**2, np.concatenate([(a * b).ravel() for a, b in rises])]
    for axis, (rise, other_rise) in enumerate(rises, 1):
        expected.append(rise * np.delete(other, -1, axis) - other_rise * np.delete(own, -1, axis))
        expected[-1] /= 2
    (found,) = orientation_sums(*fields, shape) * known.size
    np.testing.assert_allclose(found, [np.nansum(term) for term in expected], atol=0.01)


@pytest.mark.parametrize("shape", [(4, 5), (3, 2, 4)])
def test_the_solver_gives_the_step_of_the_dense_system(rng, shape):
    ndim, count = len(shape), np.prod(shape)
    moves, gradient, links = rng.uniform(0.2, 1, (3, ndim, *shape)).astype("f4")
    laplacian, nodes = np.zeros((count, count)), np.eye(count).reshape(*shape, count)
    for axis, link in enumerate(links):
        np.moveaxis(link, axis, 0)[-1] = 0
        ties = (np.roll(nodes, -1, axis) - nodes).reshape(count, count)
        laplacian += ties.T * link.ravel() @ ties
    block = (np.eye(ndim) + 0.3).astype("f4")
    penalty = np.kron(np.eye(ndim), 2 * laplacian + 0.5 * laplacian @ laplacian)
    system = np.kron(block, np.eye(count)) + penalty
    expected = np.linalg.solve(system, -gradient.ravel() - penalty @ moves.ravel())
    step = regularised_step(moves, gradient, np.dstack([block] * count), links, 2, 0.5)
    np.testing.assert_allclose(step.ravel(), expected, atol=0.06)


@pytest.fixture(scope="module")
def bank():
    blocks = [rotation(degrees) for degrees in range(0, 360, 10)]
    return template_bank(pyramid(texture((16, 16))), blocks, 1.0, 23)


def test_the_components_are_the_fewest_that_hold_the_variance(bank):
    components, weights = principal_components(bank, 0.8)
    held = np.cumsum(np.linalg.svdvals(bank.reshape(len(bank), -1)) ** 2) / len(bank)
    assert len(components) == np.searchsorted(held, 0.8) + 1 < len(bank) / 2
    rest = bank - np.tensordot(weights, components, 1)
    assert (rest**2).sum() / len(bank) == pytest.approx(1 - held[len(components) - 1], abs=1e-3)


def test_all_components_give_the_plain_correlation_across_tiles(bank):
    values, supports = texture((30, 200), 1), (bank != 0).mean(0, np.float32, keepdims=True)
    scores, chosen = correlate(values, *principal_components(bank, 0.99999), supports)
    products = np.array([ndi.correlate(values, copy, mode="constant") for copy in bank])
    expected = products / np.sqrt(ndi.correlate(values**2, supports[0], mode="constant"))
    np.testing.assert_allclose(scores, expected.max(axis=0).clip(0), atol=0.01)
    peaks = scores == ndi.maximum_filter(scores, 5)
    assert (chosen == expected.argmax(axis=0))[peaks].mean() > 0.95


@given(st.floats(5, 175), st.floats(0.8, 1.25))
def test_fourier_mellin_proposes_the_turn_and_scale(degrees, scale):
    shape = (128, 128)
    views = (
        view(texture((200, 200)), shape, p) for p in (None, pose(shape, degrees, scale, (4, 7)))
    )
    (found,) = fourier_mellin(Pair(*map(pyramid, views)), (0.7, 1.4), 1)
    assert found == (pytest.approx(degrees, abs=2), pytest.approx(scale, rel=0.05))


def test_neighbours_are_aligned_through_blur_or_left_alone():
    shape, sharp = (160, 200), view(picture(), (160, 200))
    truth = pose(shape, 0.3, 1.02, (2.5, -3))
    found = align_neighbours(sharp, ndi.gaussian_filter(view(picture(), shape, truth), 2))
    np.testing.assert_allclose(found.map_points([0, 0]), truth.map_points([0, 0]), atol=0.3)
    np.testing.assert_array_equal(align_neighbours(sharp, np.zeros_like(sharp)).matrix, np.eye(3))
