"""The jobs that speed.py times: inputs at any magnification, our call, and the peers' calls."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import SimpleITK as sitk  # noqa: N813
import tifffile
from scipy import ndimage as ndi
from skimage import data, filters, restoration

import napari_fovea as fovea

Inputs = list[np.ndarray]
Call = Callable[[], object]
ENFUSE_OPTIONS = "--exposure-weight=0 --saturation-weight=0 --contrast-weight=1 --hard-mask"


@dataclass(frozen=True)
class Job:
    """A peer is given the inputs and a scratch folder, and returns the call to time."""

    inputs: Callable[[float], Inputs]
    ours: Callable[[Inputs], object]
    peers: dict[str, Callable[[Inputs, Path], Call]]


def sized(picture: np.ndarray, side: float) -> np.ndarray:
    return cv2.resize(picture, (round(side),) * 2, interpolation=cv2.INTER_CUBIC)


def focus_stack(slices: int, zoom: float) -> Inputs:
    sharp = sized(data.immunohistochemistry(), 1024 * zoom)
    soft = cv2.GaussianBlur(sharp, (0, 0), 4 * zoom)
    band = np.arange(len(sharp))[:, None, None] * slices // len(sharp)
    return [np.where(band == index, sharp, soft) for index in range(slices)]


def turned_pair(zoom: float) -> Inputs:
    scene = sized(data.immunohistochemistry()[..., 2], 640 * zoom).astype(np.float32) / 255
    views = scene, ndi.shift(ndi.rotate(scene, 8, reshape=False), (8, 12))
    rng, inner = np.random.default_rng(0), slice(round(64 * zoom), round(576 * zoom))
    return [
        (view + rng.normal(0, 0.02, view.shape))[inner, inner].astype(np.float32) for view in views
    ]


def noisy_image(zoom: float) -> Inputs:
    scene = sized(data.camera(), 1024 * zoom) / 255
    return [(scene + np.random.default_rng(0).normal(0, 0.1, scene.shape)).astype(np.float32)]


def fundus(zoom: float) -> Inputs:
    return [sized(data.retina(), 1024 * zoom)]


def enfuse(images: Inputs, folder: Path) -> Call:
    paths = [folder / f"{index}.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        tifffile.imwrite(path, image)
    command = ["enfuse", *ENFUSE_OPTIONS.split(), "--compression=none", "-o", folder / "out.tif"]
    return partial(subprocess.run, [*command, *paths], check=True, capture_output=True)


def sift_then_ecc(fixed: np.ndarray, moving: np.ndarray) -> None:
    sift = cv2.SIFT_create(contrastThreshold=0.01, enable_precise_upscale=True)
    (fixed_keys, fixed_features), (moving_keys, moving_features) = (
        sift.detectAndCompute((image.clip(0, 1) * 255).astype(np.uint8), None)
        for image in (fixed, moving)
    )
    nearest = cv2.BFMatcher().knnMatch(fixed_features, moving_features, k=2)
    good = [best for best, second in nearest if best.distance < 0.75 * second.distance]
    start, _ = cv2.estimateAffinePartial2D(
        np.float32([fixed_keys[match.queryIdx].pt for match in good]),
        np.float32([moving_keys[match.trainIdx].pt for match in good]),
    )
    stop = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 200, 1e-6)
    cv2.findTransformECC(fixed, moving, start.astype(np.float32), cv2.MOTION_AFFINE, stop)


def mutual_information(*pair: np.ndarray) -> None:
    fixed, moving = map(sitk.GetImageFromArray, pair)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.15, 1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 1e-3, 200, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
    start = sitk.CenteredTransformInitializer(fixed, moving, sitk.Similarity2DTransform(), centred)
    method.SetInitialTransform(start)
    method.Execute(fixed, moving)


def non_local_means(noisy: np.ndarray) -> None:
    sigma = restoration.estimate_sigma(noisy)
    restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma)


def frangi(photograph: np.ndarray) -> None:
    filters.frangi(photograph[..., 1])


def in_memory(peer: Callable[..., None]) -> Callable[[Inputs, Path], Call]:
    return lambda images, _: partial(peer, *images)


JOBS = {
    "focus stack of ten": Job(partial(focus_stack, 10), fovea.fuse, {"enfuse": enfuse}),
    **{
        f"pair by {method}": Job(
            partial(focus_stack, 2), partial(fovea.fuse, method=method), {"enfuse": enfuse}
        )
        for method in ("pcnn", "variational")
    },
    "register": Job(
        turned_pair,
        lambda pair: fovea.register(*pair, model="similarity"),
        {"SIFT then ECC": in_memory(sift_then_ecc), "SimpleITK": in_memory(mutual_information)},
    ),
    "denoise": Job(
        noisy_image,
        lambda images: fovea.denoise(*images),
        {"non-local means": in_memory(non_local_means)},
    ),
    **{
        f"vessels by {method}": Job(
            fundus,
            lambda images, method=method: fovea.segment_vessels(*images, method),
            {"Frangi": in_memory(frangi)},
        )
        for method in ("phase", "network")
    },
}
