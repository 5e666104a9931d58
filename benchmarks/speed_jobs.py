"""The jobs that speed.py times. Their images are open pictures or generated, at any size."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import cv2
import numpy as np
import speed_peers as peers
from scipy import ndimage as ndi
from skimage import data
from speed_peers import Peer

import napari_fovea as fovea
from napari_fovea import Image


@dataclass(frozen=True)
class Job:
    """`images` takes how many times the usual number of pixels they are to have."""

    operation: str
    widget: str
    images: Callable[[float], list[Image]]
    settings: dict[str, object] = field(default_factory=dict)
    peers: dict[str, Peer] = field(default_factory=dict)


def sized(picture: np.ndarray, side: float, times: float = 1) -> np.ndarray:
    return cv2.resize(picture, (round(side * times**0.5),) * 2, interpolation=cv2.INTER_CUBIC)


def noisy(scene: np.ndarray, sigma: float, seed: int = 0) -> np.ndarray:
    return (scene + np.random.default_rng(seed).normal(0, sigma, scene.shape)).astype(np.float32)


def tissue(side: float, times: float = 1) -> np.ndarray:
    return sized(data.immunohistochemistry()[..., 2], side, times).astype(np.float32) / 255


def focus_stack(slices: int, times: float) -> list[Image]:
    sharp = sized(data.immunohistochemistry(), 1024, times)
    soft = cv2.GaussianBlur(sharp, (0, 0), 4 * times**0.5)
    band = np.arange(len(sharp))[:, None, None] * slices // len(sharp)
    return [Image(np.where(band == index, sharp, soft)) for index in range(slices)]


def brackets(times: float) -> list[Image]:
    light = (sized(data.coffee(), 1024, times) / 255) ** 2.2
    exposed = ((stops * light).clip(0, 1) ** (1 / 2.2) for stops in (0.15, 1, 6))
    return [Image((255 * picture).astype(np.uint8)) for picture in exposed]


def fusion_and_sources(times: float) -> list[Image]:
    sources = focus_stack(2, times)
    return [fovea.fuse(sources).image, *sources]


def turned_pair(times: float) -> list[Image]:
    scene = tissue(640, times)
    views = scene, ndi.shift(ndi.rotate(scene, 8, reshape=False), (8, 12))
    inner = slice(len(scene) // 10, -len(scene) // 10)
    return [Image(noisy(view, 0.02, seed)[inner, inner]) for seed, view in enumerate(views)]


def smooth_noise(shape: tuple[int, ...], sigma: float, seed: int) -> np.ndarray:
    values = ndi.gaussian_filter(
        np.random.default_rng(seed).standard_normal(shape, np.float32), sigma
    )
    return values / values.std()


def volume_pair(is_bent: bool, times: float) -> list[Image]:
    shape = tuple(round(side * times ** (1 / 3)) for side in (64, 112, 112))
    scene = np.tanh(2 * smooth_noise(shape, 5, 0)) + 0.4 * smooth_noise(shape, 1.5, 1)
    moved = ndi.shift(ndi.rotate(scene, 3, (1, 2), reshape=False, order=1), (1, -3, 2), order=1)
    if is_bent:
        places = np.indices(shape, np.float32)
        moved = ndi.map_coordinates(moved, places + 2 * np.sin(places[::-1] / 15), order=1)
    pair = enumerate((scene, moved))
    return [Image(noisy(one, 0.05, seed), "ZYX", units="mm") for seed, one in pair]


def movie(side: int, frames: int, times: float) -> list[Image]:
    rng, scene = np.random.default_rng(0), 60 * tissue(512) + 2
    steps = rng.normal(0, 0.5, (round(frames * times), 2))
    corners = 30 + np.cumsum(steps, 0).clip(-25, 25).astype(int)
    views = [rng.poisson(scene[y : y + side, x : x + side]) for y, x in corners]
    return [Image(np.array(views, np.float32), "TYX")]


def tiles(times: float) -> list[Image]:
    across, side, step = round(4 * times**0.5), 512, 460
    scene = smooth_noise((across * step + side,) * 2, 2, 0)
    places = [step * np.array(at) for at in np.ndindex(across, across)]
    return [
        Image(
            noisy(10 + scene[y + seed % 5 :, x + seed % 3 :][:side, :side], 0.2, seed),
            affine=[[1, 0, y], [0, 1, x], [0, 0, 1]],
        )
        for seed, (y, x) in enumerate(places)
    ]


def image_and_template(times: float) -> list[Image]:
    scene = tissue(512) if times == 1 else noisy(np.tile(tissue(540), (3, 3)), 0.01)
    return [Image(scene), Image(ndi.rotate(tissue(512), 20, reshape=False)[224:288, 224:288])]


def tubes(times: float) -> np.ndarray:
    """The distance from curves, which are where two smooth fields both pass through zero."""
    shape = (64, *(round(192 * times**0.5),) * 2)
    return 14 * np.hypot(smooth_noise(shape, 10, 0), smooth_noise(shape, 10, 1))


def noisy_picture(times: float) -> list[Image]:
    return [Image(noisy(sized(data.camera(), 1024, times) / 255, 0.1))]


def fundus(times: float) -> list[Image]:
    return [Image(sized(data.retina(), 1024, times))]


def vessel_volume(times: float) -> list[Image]:
    return [Image(noisy(np.exp(-((tubes(times) / 2.5) ** 2)), 0.1), "ZYX")]


def vessel_mask(times: float) -> list[Image]:
    return [Image(tubes(times) < 2.5, "ZYX")]


def retina_masks(times: float) -> list[Image]:
    found = fovea.segment_retina(*fundus(times))
    return [found.mask, found.disc]


FUSE, REGISTER, DRIFT = ("fuse", "Fuse"), ("register", "Register"), ("stabilize", "Correct Drift")
DENOISE, SEGMENT = ("denoise", "Denoise"), ("segment_vessels", "Segment Vessels")
ENFUSE, FRANGI = {"enfuse": peers.enfuse}, {"Frangi": peers.frangi}
ITK, PHASE = {"SimpleITK": peers.mutual_information}, {"scikit-image": peers.phase_correlation}
JOBS = {
    "focus stack of ten": Job(*FUSE, partial(focus_stack, 10), {}, ENFUSE),
    "pair by pcnn": Job(*FUSE, partial(focus_stack, 2), {"method": "pcnn"}, ENFUSE),
    "pair by variational": Job(*FUSE, partial(focus_stack, 2), {"method": "variational"}, ENFUSE),
    "three exposures": Job(*FUSE, brackets, {}, {"enfuse": partial(peers.enfuse, options="")}),
    "fusion quality": Job("fusion_quality", "Fusion Quality", fusion_and_sources),
    "register a plane": Job(
        *REGISTER, turned_pair, {}, ITK | {"SIFT then ECC": peers.sift_then_ecc}
    ),
    "register a volume": Job(*REGISTER, partial(volume_pair, False), {"model": "rigid"}, ITK),
    "deform a volume": Job(
        *REGISTER, partial(volume_pair, True), {"model": "deformable"}, {"demons": peers.demons}
    ),
    "drift at 64 px": Job(*DRIFT, partial(movie, 64, 400), {}, PHASE),
    "drift at 384 px": Job(*DRIFT, partial(movie, 384, 60), {}, PHASE),
    "deformable drift": Job(
        *DRIFT,
        partial(movie, 256, 20),
        {"model": "deformable"},
        {"optical flow": peers.optical_flow},
    ),
    "match a template": Job("match_template", "Match Template", image_and_template),
    "stitch 16 tiles": Job("stitch", "Stitch Tiles", tiles),
    "denoise a plane": Job(*DENOISE, noisy_picture, {}, {"non-local means": peers.non_local_means}),
    "denoise a movie": Job(*DENOISE, partial(movie, 256, 20)),
    "vessels by phase": Job(*SEGMENT, fundus, {"method": "phase"}, FRANGI),
    "vessels in a retina": Job(*SEGMENT, fundus, {}, FRANGI),
    "vessels in a volume": Job(*SEGMENT, vessel_volume, {}, FRANGI),
    "measure a volume": Job(
        "measure_vessels", "Measure Vessels", vessel_mask, {}, {"skan": peers.skeleton_graph}
    ),
    "segment a retina": Job("segment_retina", "Segment Retina", fundus),
    "measure a retina": Job("measure_retina", "Measure Retina", retina_masks),
}
