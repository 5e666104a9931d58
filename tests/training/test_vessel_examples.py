import imageio.v3 as iio
import numpy as np
import pytest
from vessel_phantoms import fundus

from napari_fovea.training.vessels.examples import SIDE
from napari_fovea.training.vessels.fundus import FundusExamples
from napari_fovea.training.vessels.network import PLANES
from napari_fovea.training.vessels.slices import VolumeExamples
from napari_fovea.training.vessels.trees import draw_tree


@pytest.mark.parametrize(("kind", "sign"), [("fundus", -1), ("volume", 1)])
def test_examples_fit_their_network_and_their_labels(kind, sign, tmp_path, rng):
    pixels, truth = fundus()[:2]
    (tmp_path / "case").mkdir()
    iio.imwrite(tmp_path / "case" / "image.png", pixels)
    iio.imwrite(tmp_path / "case" / "truth.png", 255 * truth.astype(np.uint8))
    draw = (
        FundusExamples([tmp_path], rng, 0.005) if kind == "fundus" else VolumeExamples(rng, 0.018)
    )
    contrast, vessel, _ = map(np.stack, zip(*(draw(rng) for _ in range(30)), strict=True))
    assert contrast.shape == (30, PLANES[kind], SIDE, SIDE)
    assert np.isfinite(contrast).all()
    assert sign * np.corrcoef(contrast[:, 0].ravel(), vessel.ravel())[0, 1] > 0.15


def test_a_drawn_vessel_has_its_radius():
    balls = np.column_stack([np.full(200, 20.3), np.linspace(-10, 70, 200), [4] * 200, [1] * 200])
    assert draw_tree(balls, (40, 60))[0].sum(axis=0) == pytest.approx(8, abs=0.05)
