import base64
import io

import numpy as np
import PIL.Image
import pytest
import zarr

import napari_fovea as fovea
from napari_fovea.batch.thumbnails import SIDE, thumbnail
from napari_fovea.core.image.metadata import Metadata

RAMP = np.broadcast_to(np.linspace(0, 1, 64, dtype=np.float32), (32, 64))


def decoded(*arguments, **options):
    content = base64.b64decode(thumbnail(*arguments, "", **options).jpeg)
    return np.asarray(PIL.Image.open(io.BytesIO(content))).astype(int)


@pytest.mark.parametrize(
    "image",
    [
        fovea.Image(1e30 * RAMP),
        fovea.Image(np.where(RAMP < 0.2, np.nan, RAMP)),
        fovea.Image(np.broadcast_to(RAMP, (3, 2, 32, 64)), "TCYX"),
        fovea.Image(np.stack([255 * RAMP] * 4, -1).astype(np.uint8)),
        fovea.Image(-RAMP, details=Metadata(inverted=True)),
        fovea.Image(RAMP[::2], spacing=(2000, 1), units=["nm", "µm"]),
        fovea.Image(zarr.array(np.kron(RAMP > 0.5, np.ones((40, 40), bool)))),
    ],
)
def test_any_image_shows_in_its_true_proportions_from_black_to_white(image):
    picture = decoded(image)
    assert picture.shape == (SIDE // 2, SIDE, 3)
    assert picture[:, 0].max() < 10
    assert picture[:, -1].min() > 245


def test_a_mask_is_drawn_over_its_image():
    picture = decoded(fovea.Image(RAMP < 0.5), over=fovea.Image(RAMP))
    np.testing.assert_allclose(picture[9, [9, -1]], [(0, 230, 255), (178,) * 3], atol=6)
