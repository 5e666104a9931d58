"""The peers that speed.py times. Each takes the images and a scratch folder, and gives a call."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import SimpleITK as sitk  # noqa: N813
import skan
import tifffile
from scipy import ndimage as ndi
from skimage import filters, morphology, restoration
from skimage.registration import optical_flow_ilk, phase_cross_correlation

from napari_fovea import Image

Call = Callable[[], object]
Peer = Callable[[list[Image], Path], Call]
FOR_FOCUS = "--exposure-weight=0 --saturation-weight=0 --contrast-weight=1 --hard-mask"


def in_memory(peer: Callable[..., object]) -> Peer:
    return lambda images, _: partial(peer, *map(np.asarray, images))


def enfuse(images: list[Image], folder: Path, options: str = FOR_FOCUS) -> Call:
    paths = [folder / f"{index}.tif" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        tifffile.imwrite(path, np.asarray(image))
    command = ["enfuse", *options.split(), "--compression=none", "-o", folder / "out.tif"]
    return partial(subprocess.run, [*command, *paths], check=True, capture_output=True)


@in_memory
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


@in_memory
def mutual_information(*pair: np.ndarray) -> None:
    fixed, moving = map(sitk.GetImageFromArray, pair)
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(50)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.15 if pair[0].ndim == 2 else 0.02, 1)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 1e-3, 200, gradientMagnitudeTolerance=1e-8)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    centred = sitk.CenteredTransformInitializerFilter.GEOMETRY
    model = sitk.Similarity2DTransform() if pair[0].ndim == 2 else sitk.Euler3DTransform()
    start = sitk.CenteredTransformInitializer(fixed, moving, model, centred)
    method.SetInitialTransform(start)
    sitk.Resample(moving, fixed, method.Execute(fixed, moving))


@in_memory
def non_local_means(noisy: np.ndarray) -> None:
    sigma = restoration.estimate_sigma(noisy)
    restoration.denoise_nl_means(noisy, 5, 6, 0.6 * sigma, sigma=sigma)


@in_memory
def demons(*pair: np.ndarray) -> None:
    fixed, moving = map(sitk.GetImageFromArray, pair)
    field = None
    for shrink, steps in ((4, 50), (2, 30), (1, 10)):
        method = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        method.SetNumberOfIterations(steps)
        small = [sitk.BinShrink(image, [shrink] * 3) for image in (fixed, moving)]
        field = method.Execute(*small, *([] if field is None else [sitk.Resample(field, small[0])]))
    sitk.Resample(moving, fixed, sitk.DisplacementFieldTransform(field))


@in_memory
def frangi(image: np.ndarray) -> None:
    filters.frangi(image[..., 1] if image.shape[-1] == 3 else image)


@in_memory
def phase_correlation(movie: np.ndarray) -> None:
    for frame in movie:
        ndi.shift(frame, phase_cross_correlation(movie[0], frame, upsample_factor=20)[0])


@in_memory
def optical_flow(movie: np.ndarray) -> None:
    for frame in movie:
        ndi.map_coordinates(frame, np.indices(frame.shape) + optical_flow_ilk(movie[0], frame))


@in_memory
def skeleton_graph(mask: np.ndarray) -> None:
    radii = morphology.skeletonize(mask) * ndi.distance_transform_edt(mask)
    skan.summarize(skan.Skeleton(radii), separator="_")
