"""Vesselness by the shipped networks: one each for retinas, other planes and volumes."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from napari_fovea.core.execution.inference import load_network
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import Scale
from napari_fovea.core.numerics.resize import local_mean
from napari_fovea.vessels.retina.network import RetinaLogits, retina_logits
from napari_fovea.vessels.segmentation.scene import Patch, Scene

PLANE_MODEL, VOLUME_MODEL = (Path(__file__).with_name(f"{n}.onnx") for n in ("plane", "volume"))
# Those of the coarsest level along Z, Y and X. What a network sees has sides that they divide.
STRIDES = (8, 32, 32)
# The networks take values on which these percentiles of the whole image are 0 and 1.
PERCENTILES = (1.0, 99.9)
# An image's black level is unknown. A retina's darkest parts have about this share of its white.
RETINAL_DARKEST = 0.3
# In a volume the wall's map draws fine vessels too narrow, and the outline's too wide.
OUTLINE_SHARE = 0.5
# The sigma of the mean that continues a picture beyond its field.
CONTINUATION = 32.0


def levels_of(patches: list[Patch]) -> Scale:
    """The scale on which the networks take an image that these `patches` are a sample of."""
    values = np.concatenate([values[field][::3] for values, field in patches])
    if not values.size:
        return Scale()
    low, high = np.percentile(values, PERCENTILES)
    return Scale.between(low, high if high > low else values.max())


def network_vesselness(colours: Float32Array, field: Mask, scene: Scene) -> Float32Array:
    """Each pixel's chance of being vessel, for (1 or 3, Z, Y, X) `Scene.working` values."""

    def in_slice(level: int) -> Float32Array:
        patch = Patch(colours[0, level], field[level])
        if scene.kind != "fundus":
            return as_plane(patch, scene.levels)
        if len(colours) == 1:
            return as_retina(patch, scene.levels).vessel
        black = -max(scene.scale.low, 0) / scene.scale.span
        return retina_logits(-colours[:, level] - black, patch.field).vessel

    if scene.kind == "volume":
        return np.asarray(expit(as_volume(Patch(colours[0], field), scene.levels, scene.z_step)))
    return np.asarray(expit(staged_map(in_slice, range(len(field)))))


def as_retina(patch: Patch, levels: Scale) -> RetinaLogits:
    """What the retinal network makes of `patch`, turned so that its vessels are dark."""
    dark = 1 - (1 - RETINAL_DARKEST) * levels.normalise(patch.values)
    return retina_logits(dark[None], patch.field)


def as_plane(patch: Patch, levels: Scale) -> Float32Array:
    """The plane network's logits."""
    slab = Patch(patch.values[None], patch.field[None])
    return np.asarray(_logits(PLANE_MODEL, _continued(slab, levels)[0])[0])


def as_volume(slab: Patch, levels: Scale, z_step: float) -> Float32Array:
    """The volume network's logits."""
    volume = _continued(slab, levels)
    wall, outline = _logits(VOLUME_MODEL, volume, z_step=np.array([z_step], np.float32))
    return np.asarray(wall + OUTLINE_SHARE * (outline - wall))


def _continued(slab: Patch, levels: Scale) -> Float32Array:
    """With the dark beyond the field filled in, or an organ's lobe would pass for a wide vessel.

    The filling is as noisy as the field, since more noise is a sign of more light.
    """
    values, field = levels.normalise(slab.values), slab.field
    if field.all():
        return values
    around = np.stack([local_mean(*each, CONTINUATION) for each in zip(values, field, strict=True)])
    steps = np.abs(np.diff(values[:, ::4])[field[:, ::4, 1:]])
    if steps.size:
        around += np.median(steps) * np.random.default_rng(0).standard_normal(around.shape, "f")
    return np.where(field, values, np.maximum(values, around))


def _logits(model: Path, values: Float32Array, **settings: Float32Array) -> Float32Array:
    """Those of the wall and, in a volume, of the wider outline that people trace."""
    strides = STRIDES[-values.ndim :]
    extra = [(0, -side % stride) for side, stride in zip(values.shape, strides, strict=True)]
    inputs = {"image": np.pad(values, extra, "symmetric")[None, None], **settings}
    (logits,) = load_network(model)(inputs, ["logits"])
    return np.asarray(logits[0][tuple(map(slice, (None, *values.shape)))])
