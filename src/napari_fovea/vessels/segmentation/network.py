"""Vesselness by the shipped networks: one for fundus photographs, microscopy and volumes each."""

from pathlib import Path

import numpy as np
from scipy import ndimage as ndi
from scipy.special import expit
from skimage.morphology import disk

from napari_fovea.core.execution.inference import load_network
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.vessels.segmentation import contrast
from napari_fovea.vessels.segmentation.scene import Kind, Patch, Scene

# The coarsest level's stride: the sides of what a network sees are multiples of it.
STRIDE = 16
COARSE_ZOOM = 1 / 3
NARROWEST_COARSE = disk(3)
# In logits. A dense bed of capillaries can look like one wide vessel from afar.
COARSE_LOGIT_BIAS = 1.0
# A vessel that dives through a slice looks like a cell there, so that view must not overrule depth.
LOWEST_FLAT_LOGIT = -1.0
# An upright vessel must also stand this many usual deviations above its slice.
LEAST_UPRIGHT_CONTRAST, UPRIGHT_GAIN = 1.0, 4.0
# Its height and width in coarse pixels: taller than a cell body.
SMALLEST_UPRIGHT = (11, 3)
# Its training labels were widened. With this, rendered vessels come out at their true width.
FUNDUS_LOGIT_BIAS = 0.5


def model_path(kind: Kind) -> Path:
    return Path(__file__).with_name("models") / f"{kind}.onnx"


def network_vesselness(slices: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """Each pixel's chance of being vessel, for (Z, Y, X) bright vessels at the working size."""
    offsets = np.array(contrast.neighbour_offsets(scene.z_step) if scene.kind == "volume" else [0])

    def logits_of(level: int) -> Float32Array:
        if scene.kind == "fundus":
            return _fundus_logits(slices[level], field[level], scene.typical)
        around = slices.take(level + offsets, axis=0, mode="clip")
        fine = _fluorescence_logits(around, field[level], scene)
        return np.maximum(fine, _wide_vessel_logits(around, field[level], scene))

    logits = np.stack(staged_map(logits_of, range(len(slices))))
    if scene.kind == "volume" and len(slices) * scene.z_step * COARSE_ZOOM >= STRIDE:
        np.maximum(logits, _upright_vessel_logits(slices, field, scene), out=logits)
    return np.asarray(expit(logits))


def patch_vesselness(kind: Kind, patch: Patch) -> Float32Array:
    """What one network alone makes of a patch. It is zero outside the field."""
    values, field = patch
    if kind == "fundus":
        typical = contrast.typical_deviation(values, field, contrast.RETINA_SURROUNDINGS)
        logits = _fundus_logits(values, field, typical)
    else:
        typical = contrast.typical_deviation(values, field, contrast.MICROSCOPY_SURROUNDINGS)
        logits = _logits(kind, contrast.fluorescence_contrast(values[None], field, typical))
    return np.asarray(expit(logits) * field)


def _fundus_logits(plane: Float32Array, field: Mask, typical: float) -> Float32Array:
    seen = contrast.local_contrast(-plane, field, contrast.RETINA_SURROUNDINGS, typical)
    return _logits("fundus", seen[None]) - FUNDUS_LOGIT_BIAS


def _upright_vessel_logits(slices: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """From the sides, for wide vessels that run along Z and look like cells in every slice."""
    depth, sides = round(len(slices) * scene.z_step * COARSE_ZOOM), slices.shape[1:]
    coarse = resize(slices, (depth, *zoomed(sides, COARSE_ZOOM)))
    # Slice by slice, which cancels both fading and any bright layer.
    sigma = contrast.MICROSCOPY_SURROUNDINGS
    pairs = zip(coarse, resize(field.astype(np.float32), coarse.shape) > 0.9, strict=True)
    even = np.stack([contrast.local_contrast(*pair, sigma, scene.typical) for pair in pairs])
    linear = np.sinh(even)

    def from_side(plane: Float32Array) -> Float32Array:
        whole = np.ones(plane.shape, bool)
        logits = _logits("microscopy", contrast.fluorescence_contrast(plane[None], whole, 1.0))
        return np.asarray(ndi.grey_opening(logits, size=SMALLEST_UPRIGHT))

    front = np.stack([from_side(plane) for plane in linear.transpose(1, 0, 2)], axis=1)
    side = np.stack([from_side(plane) for plane in linear.transpose(2, 0, 1)], axis=2)
    both = np.minimum(np.minimum(front, side), UPRIGHT_GAIN * (linear - LEAST_UPRIGHT_CONTRAST))
    return resize(np.asarray(both - COARSE_LOGIT_BIAS, np.float32), slices.shape)


def _fluorescence_logits(planes: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """A volume takes the mean of two networks: one has seen real vessels, and one depth."""
    seen = contrast.fluorescence_contrast(planes, field, scene.typical)
    flat = _logits("microscopy", seen[:2])
    if scene.kind != "volume":
        return flat
    both: Float32Array = np.maximum(flat, LOWEST_FLAT_LOGIT) + _logits("volume", seen)
    return both / np.float32(2)


def _wide_vessel_logits(planes: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """From a smaller copy, for vessels so wide that their middle looks like background."""
    shape = zoomed(field.shape, COARSE_ZOOM)
    inside = resize(field.astype(np.float32), shape) > 0.9
    logits = _fluorescence_logits(resize(planes, (len(planes), *shape)), inside, scene)
    # The coarse walls are too rough to trust, so they are drawn in, and narrow vessels vanish.
    wide = ndi.grey_erosion(ndi.grey_opening(logits, footprint=NARROWEST_COARSE), footprint=disk(1))
    return resize(wide - COARSE_LOGIT_BIAS, field.shape)


def _logits(kind: Kind, planes: Float32Array) -> Float32Array:
    _, rows, columns = planes.shape
    padded = np.pad(planes, ((0, 0), (0, -rows % STRIDE), (0, -columns % STRIDE)), "symmetric")
    (logits,) = load_network(model_path(kind))({"contrast": padded[None]}, ["logits"])
    return logits[0, 0, :rows, :columns]
