import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from registration_scenes import picture, pose, texture, view
from scipy import ndimage as ndi

from napari_fovea import register
from napari_fovea.core.numerics.transforms import Affine, Deformation
from napari_fovea.registration.deformable import displacement as deformable
from napari_fovea.registration.deformable.jacobian import unfolded


def places(shape):
    return np.moveaxis(np.indices(shape), 0, -1).astype(float)


def pulled(moving, targets):
    return ndi.map_coordinates(moving, np.moveaxis(targets, -1, 0), order=3, mode="reflect")


def jacobians(mapping, points):
    ways = 1e-3 * np.eye(points.shape[-1])
    moves = [mapping.map_points(points + way) - mapping.map_points(points) for way in ways]
    return np.linalg.det(np.stack(moves, axis=-1) / 1e-3)


@pytest.mark.parametrize(
    ("moving", "contrast", "bound"),
    [
        (view(picture(), (160, 160)), lambda values: values, 0.2),
        (view(picture(), (160, 160)), lambda values: 1 - values**2, 0.4),
        (texture((40, 48, 48)), lambda values: values, 0.2),
    ],
)
def test_a_smooth_warp_on_top_of_a_pose_is_recovered(moving, contrast, bound):
    points = places(moving.shape)
    targets = points + moving.shape[-1] / 50 * np.sin(np.roll(points, 1, -1) * 6 / moving.shape[-1])
    if moving.ndim == 2:
        targets = pose(moving.shape, 90, 0.9).map_points(targets)
    result = register(contrast(pulled(moving, targets)), moving, "deformable")
    found = result.transform
    assert result.reliable
    assert result.error < 1
    inner = (slice(8, -8),) * moving.ndim
    assert np.linalg.norm(found.map_points(points) - targets, axis=-1)[inner].mean() < bound
    np.testing.assert_allclose(
        found.inverse().map_points(found.map_points(points[inner])), points[inner], atol=0.2
    )
    assert jacobians(found, points).min() > 0


def test_organs_slide_along_an_edge(monkeypatch):
    points = places((128, 128))
    is_bright = points[..., 1] >= 64
    moving = 0.1 * texture((128, 128)) + is_bright
    targets = points + np.where(is_bright, 2.5, -2.5)[..., None] * (1, 0)

    def error_beside_the_edge():
        found = register(pulled(moving, targets), moving, "deformable").transform
        errors = np.linalg.norm(found.map_points(points) - targets, axis=-1)
        return errors[16:-16, np.r_[52:60, 68:76]].mean()

    bilateral = error_beside_the_edge()
    monkeypatch.setattr(deformable, "EDGE_SENSITIVITY", 0.0)
    assert bilateral < min(0.5, 0.7 * error_beside_the_edge())


@settings(max_examples=10)
@given(st.integers(2, 3), st.integers(0, 99), st.floats(0.5, 20))
def test_no_field_is_left_folded(ndim, seed, size):
    rng, identity = np.random.default_rng(seed), Affine.identity(ndim)
    field = rng.normal(0, size, (ndim, *[8] * ndim)).astype("f4")
    points = rng.uniform(-2, 9, (2000, ndim))
    assert jacobians(unfolded(Deformation(identity, field, identity)), points).min() > 0


def test_identical_images_are_not_bent():
    pixels = view(picture(), (100, 100))
    result = register(pixels, pixels, "deformable")
    assert np.abs(result.transform.arrows()[1]).max() < 0.01


def test_a_deformation_that_cannot_follow_is_not_reliable():
    moving = view(picture(), (160, 160))
    points = places(moving.shape)
    crumpled = 5 * np.stack([texture(moving.shape, 8, seed) for seed in (1, 2)], axis=-1)
    targets = points + crumpled * (points[..., 1:] > 110)
    fixed = pulled(moving, targets)
    assert register(fixed, moving, "affine").reliable
    assert "not borne out" in register(fixed, moving, "deformable").message


@pytest.mark.parametrize("moving", [view(picture(), (160, 160)), texture((40, 48, 48))])
def test_a_quadratic_follows_what_an_affine_leaves(rng, moving):
    points = places(moving.shape)
    across = 2 * points / moving.shape - 1
    amounts = rng.normal(0, moving.shape[-1] / 120, (moving.ndim,) * 3)
    targets = points + 2 + np.einsum("...a,...b,abc->...c", across, across, amounts)
    fixed, inner = pulled(moving, targets), (slice(6, -6),) * moving.ndim
    flat, curved = (register(fixed, moving, model) for model in ("affine", "quadratic"))
    misses = [
        np.sqrt(np.square(result.transform.map_points(points) - targets)[inner].sum(-1).mean())
        for result in (flat, curved)
    ]
    assert curved.reliable
    assert max(misses[1], curved.error) < 0.06 < misses[0] / 3
    assert flat.error == pytest.approx(misses[0], rel=0.6)


def test_the_jacobian_shows_where_the_moving_image_is_larger():
    moving = view(picture(), (128, 128))
    points = places(moving.shape)
    swelling = 1 + 0.15 * np.exp(-np.square((points - 64) / 30).sum(axis=-1, keepdims=True))
    found = register(pulled(moving, 64 + (points - 64) * swelling), moving, "deformable").transform
    volumes = np.asarray(found.jacobian())
    assert volumes[64, 64] == pytest.approx(1.15**2, abs=0.08)
    np.testing.assert_allclose(volumes[8:-8, 8:-8], jacobians(found, points)[8:-8, 8:-8], atol=0.1)


def test_swapped_points_end_and_are_not_reliable():
    marks = np.array([[79, 39], [14, 12], [98, 109], [76, 89], [69, 111], [98, 10]])
    pairs = {"fixed_points": marks, "moving_points": marks[[1, 0, 2, 3, 4, 5]], "points_as": "fit"}
    result = register(*np.zeros((2, 128, 128)), "deformable", **pairs)
    assert "paired points do not fit" in result.message
    assert (
        jacobians(result.transform, places((128, 128))).min()
        * np.linalg.det(result.transform.matrix)
        > 0
    )
