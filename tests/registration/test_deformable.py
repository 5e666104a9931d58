import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from registration_scenes import picture, pose, texture, view
from scipy import ndimage as ndi

from napari_fovea import register
from napari_fovea.core.numerics.transforms import Affine, Deformation
from napari_fovea.registration.deformable import displacement as deformable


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
    found = register(contrast(pulled(moving, targets)), moving, "deformable").transform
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
    field = deformable.unfolded(rng.normal(0, size, (ndim, *[8] * ndim)).astype("f4"), identity)
    points = rng.uniform(-2, 9, (2000, ndim))
    assert jacobians(Deformation(identity, field, identity), points).min() > 0


def test_identical_images_are_not_bent():
    pixels = view(picture(), (100, 100))
    result = register(pixels, pixels, "deformable")
    assert np.abs(result.transform.arrows()[1]).max() < 0.01
