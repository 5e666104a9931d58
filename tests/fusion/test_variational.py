import numpy as np
import pytest
from fusion.scenes import GREY, head, modalities
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

import napari_fovea as fovea
from napari_fovea import Image, InputError
from napari_fovea.core.image.pixels import LUMA_WEIGHTS
from napari_fovea.fusion.colour import add_chroma
from napari_fovea.fusion.modal import variational
from napari_fovea.fusion.modal.variational import (
    Loss,
    VariationalFusion,
    differences,
    strongest_gradients,
)


def report(**settings):
    sources = modalities()
    fused = fovea.fuse(sources, "variational", output_type="float32", **settings).image
    return fovea.fusion_quality(fused, sources)


@pytest.mark.parametrize(("shape", "spacing"), [((7, 9), (1, 1)), ((3, 4, 5), (2, 1, 1))])
def test_the_solver_finds_the_minimum_that_a_linear_program_does(shape, spacing, rng, monkeypatch):
    monkeypatch.setattr(variational, "STEPS", 3000)
    frames = list(rng.random((2, *shape), np.float32))
    solver = VariationalFusion(Loss("max-intensity", "mae", 2.0, 0.3, 1.0), spacing)
    count, gradients = frames[0].size, strongest_gradients(frames, solver.axis_weights)
    axis_weights = np.repeat(solver.axis_weights, count)
    gradient = np.array([differences(unit).ravel() for unit in np.eye(count).reshape(-1, *shape)]).T
    terms = np.vstack([np.eye(count), gradient, gradient])
    wanted = np.concatenate([np.maximum(*frames).ravel(), gradients.ravel(), 0 * gradients.ravel()])
    smoothing = 0.3 + np.exp(-10 * abs(gradients.ravel()))
    weights = np.concatenate([np.ones(count), 2 * axis_weights, smoothing * axis_weights])
    slack = sparse.eye(len(terms))
    best = optimize.linprog(
        np.concatenate([np.zeros(count), weights]),
        sparse.bmat([[terms, -slack], [-terms, -slack]]),
        np.concatenate([wanted, -wanted]),
        bounds=[(0, 1)] * count + [(0, None)] * len(terms),
    )
    reached = weights @ abs(terms @ solver.fuse(frames).ravel() - wanted)
    assert reached == pytest.approx(best.fun, rel=1e-3)


@pytest.mark.parametrize("norm", ["mae", "mse", "huber"])
@pytest.mark.parametrize("term", ["edge_preservation", "total_variation", "bilateral_smoothness"])
def test_raising_a_weight_lowers_its_loss(term, norm):
    losses = [report(norm=norm, **{term: weight})[term] for weight in (0, 2, 10)]
    assert losses[0] > losses[1] > losses[2]


def test_the_data_term_is_met_exactly_when_nothing_opposes_it():
    sources = np.array(modalities())
    for term, expected in (("max-intensity", sources.max(0)), ("mean", sources.mean(0))):
        fused = fovea.fuse(list(sources), "variational", data_term=term, edge_preservation=0)
        np.testing.assert_allclose(fused.image, expected, atol=0.501)


def test_each_norm_is_best_by_its_own_measure():
    sources = modalities()
    errors = {
        norm: np.asarray(fovea.fuse(sources, "variational", norm=norm).image, float)
        - np.maximum(*sources)
        for norm in ("mae", "mse", "huber")
    }
    assert min(errors, key=lambda norm: np.mean(errors[norm] ** 2)) == "mse"
    assert max(errors, key=lambda norm: np.mean(errors[norm] == 0)) == "mae"


def test_sources_in_different_units_meet_on_one_scale_without_the_padding():
    ct, radius = head()
    result = fovea.fuse([ct, (900 * GREY[:96, :96] * (radius < 0.6)).astype(np.uint16)])
    fused = np.asarray(result.image)
    assert (result.method, result.for_viewing, fused.dtype) == ("variational", True, np.float32)
    assert fused[radius > 0.8].max() < 0.02
    assert 0.9 < np.median(fused[ct == 1000]) <= fused.max() <= 1


def test_limits_set_the_window():
    ct, radius = head()
    fused = fovea.fuse([ct, 0 * ct], "variational", limits=[(0, 160), None]).image
    np.testing.assert_allclose(np.asarray(fused)[radius < 0.5], 0.25, atol=0.01)


@pytest.mark.parametrize(
    "limits", [[(0, 1)], [(0, 1), (3, 3)], (0, 255), [(0, np.nan), None], "ab"]
)
def test_bad_limits_are_refused(limits):
    with pytest.raises(InputError, match="pair"):
        fovea.fuse(modalities(), limits=limits)


@pytest.mark.parametrize("known_by", [{"modality": "PT"}, {"modality": "NM"}, {"name": "fdg_PET"}])
def test_a_hot_lesion_does_not_look_like_bone(known_by):
    ct, _ = head()
    uptake = np.zeros(ct.shape, np.float32)
    uptake[44:52, 44:52] = uptake[44:52, 14:20] = 9
    fused = np.asarray(fovea.fuse([ct, Image(uptake, **known_by)]).image)
    assert np.ptp(fused[48, 78]) < 0.01
    assert np.ptp(fused[48, 48]) > 0.45
    assert np.ptp(fused[48, 16]) > 0.45, "a lesion inside bone"
    assert fovea.fuse([ct, Image(uptake, **known_by)], colormaps=[None, "gray"]).image.axes == "YX"


@pytest.mark.parametrize("colormap", ["lime", ["black", "#00ff00"]])
def test_a_grey_source_shows_through_its_colormap(colormap):
    glow = modalities()[1]
    fused = np.asarray(
        fovea.fuse([0 * glow, glow], "variational", colormaps=[None, colormap]).image
    )
    np.testing.assert_allclose(fused, glow[..., None] * [0, 1, 0], atol=1)


@pytest.mark.parametrize("colormaps", [["hot"], "hot", [None, "nonesuch"], [None, ["red"]]])
def test_bad_colormaps_are_refused(colormaps):
    with pytest.raises(InputError, match="colormap"):
        fovea.fuse(modalities(), colormaps=colormaps)


@given(st.integers(0, 999))
def test_chroma_shrinks_only_as_far_as_the_gamut_needs(seed):
    rng = np.random.default_rng(seed)
    colour, brightness = rng.random((3, 50), np.float32), 0.8 * rng.random(50, np.float32)
    chroma = colour - LUMA_WEIGHTS @ colour
    room = np.where(chroma > 0, 1 - brightness, brightness) / abs(chroma)
    expected = brightness + chroma * np.minimum(room.min(0), 1)
    fused = add_chroma(brightness, [colour], [np.ones(50, np.float32)], least=0)
    np.testing.assert_allclose(fused, expected, atol=1e-5)


def test_volumes_fuse_in_3d(rng):
    volumes = list(rng.random((2, 20, 20, 20), np.float32))
    fused, turned = (
        np.asarray(fovea.fuse([one.transpose(order) for one in volumes], "variational").image)
        for order in ((0, 1, 2), (2, 1, 0))
    )
    np.testing.assert_allclose(fused, turned.T, atol=1e-3)


@pytest.mark.parametrize("method", ["auto", "pcnn"])
def test_a_coarse_pet_lands_on_the_fine_ct_through_world_coordinates(method):
    uptake = np.zeros((8, 16, 16), np.float32)
    uptake[3, 5, 9] = 1
    to_world = np.diag([0.4, 0.3, 0.3, 1])
    to_world[:3, 3] = 0.2, 0.5, -0.4
    pet = Image(uptake, "ZYX", affine=to_world, units="cm", modality="PT")
    ct = Image(np.zeros((20, 48, 48), np.int16), "ZYX", (2, 1, 1), units="mm")
    result = fovea.fuse([pet, ct], method)
    assert (result.reference, result.image.shape) == (1, (20, 48, 48, 3))
    brightness = np.asarray(result.image).sum(-1)
    assert np.unravel_index(brightness.argmax(), brightness.shape) == (7, 20, 23)
    assert np.isfinite(brightness).all()
    assert fovea.fuse([pet, ct], method, reference=0).image.shape == (8, 16, 16, 3)


def test_tiles_of_a_volume_stay_within_a_hundredth_of_the_range(monkeypatch):
    volumes = [np.array([plane[:, top:][:, :16] for top in range(12)]) for plane in modalities()]
    whole = fovea.fuse(volumes, "variational", output_type="float32").image
    monkeypatch.setitem(variational.SIDE_AND_HALO, "ZYX", (30, variational.SIDE_AND_HALO["ZYX"][1]))
    tiled = fovea.fuse(volumes, "variational", output_type="float32").image
    np.testing.assert_allclose(tiled, whole, atol=2.55)
