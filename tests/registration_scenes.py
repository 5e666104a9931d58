"""Pictures and phantoms, and views of them under known poses."""

from functools import cache

import numpy as np
from scipy import ndimage as ndi
from skimage import color, data

from napari_fovea.core.numerics.transforms import Affine, corners, rotation


@cache
def picture(name="immunohistochemistry"):
    pixels = getattr(data, name)() / 255
    return color.rgb2gray(pixels) if pixels.ndim == 3 else pixels


def pose(shape, degrees=0, scale=1, shift=0):
    """About the centre. In 3D, pass a matrix for `degrees`."""
    centre = (np.array(shape) - 1) / 2
    turn = rotation(degrees) if np.isscalar(degrees) else degrees
    return Affine.taking(centre, centre + shift, scale * turn)


def view(scene, shape, moved=None, noise=0.0, seed=0):
    """The middle of `scene`, with the point x shown at `moved(x)`."""
    to_scene = Affine.translation((np.array(scene.shape) - shape) // 2)
    if moved is not None:
        to_scene = to_scene @ moved.inverse()
    order = 3 if scene.ndim == 2 else 1
    pixels = ndi.affine_transform(scene, to_scene.matrix, 0, shape, order=order, mode="reflect")
    return (pixels + np.random.default_rng(seed).normal(0, noise, shape)).astype(np.float32)


def miss(transform, truth, shape, spacing=1):
    """The mean distance at the corners."""
    points = corners(shape) * spacing
    return np.linalg.norm(transform.map_points(points) - truth.map_points(points), axis=1).mean()


def texture(shape, sigma=2.0, seed=0):
    values = ndi.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (values / values.std()).astype(np.float32)


def body(shape, seed=0):
    """Tissue classes 0 to 4: an ellipsoid that holds a dozen organs."""
    rng = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(shape), 0, -1) / shape * 2 - 1
    tissues = (np.linalg.norm(places / (0.9, 0.7, 0.85)[-len(shape) :], axis=-1) < 1).astype(int)
    for organ in range(14):
        centre, radii = rng.uniform(-0.5, 0.5, len(shape)), rng.uniform(0.1, 0.28, len(shape))
        tissues[np.linalg.norm((places - centre) / radii, axis=-1) < 1] = 2 + organ % 3
    return tissues


def scan(tissues, values, blur=0.7):
    """What a scanner that shows each class at its entry of `values` makes of them."""
    return ndi.gaussian_filter(np.array(values, np.float32)[tissues], blur)
