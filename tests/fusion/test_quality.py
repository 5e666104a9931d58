import numpy as np
import pytest
from fusion.scenes import GREY, SCENE, focus_pair, head, modalities, sloping_stack
from scipy import ndimage as ndi
from scipy.special import huber
from scipy.stats import entropy
from skimage.metrics import structural_similarity

import napari_fovea as fovea
from napari_fovea import Image, InputError
from napari_fovea.fusion.quality import comparison, metrics
from napari_fovea.fusion.quality.descriptions import describe

SOURCES = modalities()
FUSED = (np.array(SOURCES) * [[[0.3]], [[0.7]]]).sum(0).round().astype(np.uint8)
FUSION, FIRST, SECOND = FUSED / 255, SOURCES[0] / 255, SOURCES[1] / 255


@pytest.fixture(scope="module")
def report():
    return fovea.fusion_quality(FUSED, SOURCES)


def over_sources(measure):
    return (measure(FIRST) + measure(SECOND)) / 2


def steps(plane):
    return np.concatenate([np.diff(plane, axis=axis).ravel() for axis in (0, 1)])


def test_norms(report):
    expected = {
        "mse": over_sources(lambda source: np.mean((FUSION - source) ** 2)),
        "mae": over_sources(lambda source: np.mean(abs(FUSION - source))),
        "huber": over_sources(lambda source: np.mean(huber(0.05, FUSION - source))),
        "frobenius": over_sources(lambda source: np.linalg.norm(FUSION - source, "fro")),
        "max_intensity": np.mean(abs(FUSION - np.maximum(FIRST, SECOND))),
        "total_variation": abs(steps(FUSION)).sum() / FUSION.size,
    }
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_qabf_of_a_step_at_full_and_at_half_contrast():
    step = np.zeros((40, 40), np.uint8)
    step[10:30, 10:30] = 200
    orientation = 0.9879 / (1 + np.exp(-22 * 0.2))
    for fused, strength in ((step, 0.9994 / (1 + np.exp(-7.5))), (step // 2, 0.9994 / 2)):
        found = fovea.fusion_quality(fused, [step, 0 * step])["qabf"]
        assert found == pytest.approx(strength * orientation, rel=1e-5)


def test_mutual_information(report):
    def bits(source):
        joint = np.histogram2d(source.ravel(), FUSED.ravel(), 256, [(0, 256)] * 2)[0]
        return entropy(joint.ravel(), np.outer(joint.sum(1), joint.sum(0)).ravel(), base=2)

    assert report["mi"] == pytest.approx(sum(map(bits, SOURCES)))


def test_ssim(report):
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = over_sources(
        lambda source: structural_similarity(FUSION, source, full=True, **options)[1].mean()
    )
    assert (report["ssim"], report["ssim_loss"]) == pytest.approx((expected, 1 - expected), 1e-3)


def test_survival(report):
    assert (report["survival_0"], report["survival_1"]) == pytest.approx((0.3, 0.7), abs=0.005)
    assert report["survival"] == report["survival_0"]
    assert fovea.fusion_quality(SOURCES[0], SOURCES)["survival"] == 0


def test_edge_preservation_is_against_the_stronger_source():
    found = fovea.fusion_quality(FUSED, [SOURCES[0] // 4, SOURCES[0]])["edge_preservation"]
    assert found == pytest.approx(abs(steps(FUSION - FIRST)).sum() / FUSION.size, rel=0.01)


def test_bilateral_smoothness(report):
    padded = np.pad(FUSION, 1, "edge")
    neighbours = padded[2:, 1:-1], padded[:-2, 1:-1], padded[1:-1, 2:], padded[1:-1, :-2]
    gaps = abs(np.array(neighbours) - FUSION)
    assert report["bilateral_smoothness"] == pytest.approx(
        (np.exp(-10 * gaps) * gaps).sum(0).mean()
    )


def test_decomposition_depends_on_the_sources_alone():
    pair = focus_pair(SCENE[..., 0])
    bases = [ndi.gaussian_filter(one * 1.0, 2, truncate=3).ravel() for one in pair]
    details = [one.ravel() - base for one, base in zip(pair, bases, strict=True)]
    expected = np.corrcoef(details)[0, 1] ** 2 / (np.corrcoef(bases)[0, 1] + 1.01)
    for fused in pair:
        assert fovea.fusion_quality(fused, pair)["decomposition"] == pytest.approx(expected, 1e-4)


def test_contextual(rng):
    fused, *sources = rng.integers(0, 255, (3, 16, 16), np.uint8)

    def patches(plane):
        return [plane[top:, left:][:5, :5].ravel() for top in range(12) for left in range(12)]

    best = [np.corrcoef(patches(fused), patches(one))[:144, 144:].max(1) for one in sources]
    assert fovea.fusion_quality(fused, sources)["contextual"] == pytest.approx(
        1 - np.mean(best), 1e-4
    )
    assert metrics.contextual(*np.zeros((2, 3, 25), np.float32)) == 0


def test_every_figure_is_explained_and_the_main_ones_come_first(report):
    assert list(report)[:4] == ["qabf", "mi", "ssim", "survival"]
    assert all(describe(key, ["CT", "MR"]).meaning for key in report)


@pytest.mark.parametrize(
    "store", [lambda one: one * np.uint16(257), lambda one: one / 255, lambda one: one * 1.0]
)
def test_the_fusion_may_have_another_bit_depth(report, store):
    assert fovea.fusion_quality(store(FUSED), SOURCES) == pytest.approx(report, rel=1e-4)


@pytest.mark.parametrize("gain", [16, 257, 1e-6])
def test_the_sources_may_have_any_bit_depth(gain):
    scene = np.interp(GREY, (0.2, 0.7), (0, 255)).astype(np.uint8)
    pair = focus_pair(scene)
    expected = fovea.fusion_quality(scene, pair)
    stored = [(one * float(gain)).astype("f4" if gain < 1 else "u2") for one in (scene, *pair)]
    assert fovea.fusion_quality(stored[0], stored[1:]) == pytest.approx(expected, rel=1e-3)
    assert fovea.fusion_quality(scene, stored[1:]) == pytest.approx(expected, rel=1e-3)


def test_a_fusion_of_different_units_is_judged_on_its_own_scale():
    ct, _ = head()
    sources = [ct, Image(GREY[:48, :48] * 9, spacing=(2, 2), modality="PT")]
    assert fovea.fusion_quality(fovea.fuse(sources, "variational").image, sources)["survival"] > 0.7


def test_tiles_add_up_to_the_whole(report, monkeypatch):
    monkeypatch.setattr(comparison, "LONGEST_SIDE", 50)
    tiled = fovea.fusion_quality(FUSED, SOURCES)
    assert tiled.pop("contextual") == pytest.approx(report["contextual"], abs=0.02)
    assert tiled == pytest.approx({name: report[name] for name in tiled}, rel=1e-5)


def test_a_stack_with_gaps_is_measured_where_it_has_data():
    stack = sloping_stack(slices=5, blur=2)[0]
    stack[:, :9] = np.nan
    sharp, blurred = (fovea.fusion_quality(one, stack) for one in (GREY, stack.mean(0)))
    assert np.isfinite(list(sharp.values())).all()
    assert sharp["qabf"] > blurred["qabf"]
    with pytest.raises(InputError, match="no data where"):
        fovea.fusion_quality(np.where(np.isnan(stack[0]), GREY, np.nan), stack)


def test_the_map_shows_where_edges_were_lost():
    pair = focus_pair()
    lost = np.asarray(fovea.lost_edges(pair[0], pair))
    assert lost[:, 100:].mean() > 10 * lost[:, :92].mean()
    assert not np.any(fovea.lost_edges(GREY, [GREY, GREY]))


def test_the_line_where_a_source_ends_is_no_lost_edge():
    bright, dark = np.full((2, 40, 40), [[[0.8]], [[0.1]]], np.float32)
    dark[25:] = np.nan
    lost = fovea.lost_edges(bright, [bright, dark], limits=[(0, 1)] * 2).data
    assert np.nanmax(lost) == 0
    assert np.flatnonzero(np.isnan(lost).any(axis=1)).tolist() == [24, 25]


def test_sources_that_are_out_of_line_are_flagged(report):
    near, far = focus_pair()
    assert report.warning == fovea.fusion_quality(GREY, [near, far]).warning == ""
    moved = fovea.fusion_quality(GREY, [near, ndi.shift(far, (3, -2), mode="nearest")])
    assert "out of line" in moved.report().warning
