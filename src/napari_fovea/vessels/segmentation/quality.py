"""Whether a frame is good enough for its vessels to be measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_fovea.core.execution.executors import is_in_memory
from napari_fovea.core.execution.progress import staged_map
from napari_fovea.core.image import Image
from napari_fovea.core.image.metadata import Flags, LazyFlags, derived_flags
from napari_fovea.core.numerics.resize import local_mean
from napari_fovea.vessels.retina.segmentation.quality import clarity_of
from napari_fovea.vessels.segmentation.outline import FieldFinder
from napari_fovea.vessels.segmentation.reading import Reading
from napari_fovea.vessels.segmentation.scene import Scene

NOT_VESSELS = "no vessels were found: if there are some, set their sign and width"
DARK = "too dark: the vessels hardly rise above noise or rounding"
HAZY = "too hazy: the vessels hardly stand out from the tissue"
BLURRED = "too blurred: the vessels have no sharp walls"

# Wide vessels under a microscope have soft walls even in focus.
LEAST_SHARPNESS = {"fundus": 1.6, "microscopy": 1.3, "volume": 1.3}
LEAST_CONTRAST_TO_NOISE = 2.0
# A patch that lies mostly in one wide vessel has no tissue to be judged against.
MOST_COVER = 0.7
# A retina's large vessels, seen at half the working size: their contrast over the noise, and that
# times their contrast. With less, a third or more of the vessels' length goes missing.
LEAST_RETINAL_CONTRAST_TO_NOISE, LEAST_VISIBILITY = 5.5, 0.75
# Of that contrast, in any half of the field. In a clear eye it is over 0.6.
FAINTEST_HALF = 0.3
OVERVIEW_SIDE, OVERVIEW_SIGMA, LARGE_VESSEL_PERCENTILE = 384, 4.0, 98


def with_flags(mask: Image, finders: Sequence[FieldFinder], readings: Sequence[Reading]) -> Image:
    """`mask` with a flag on each doubtful frame, given each channel's best reading.

    No lazy mask is computed for this. A lazy series is judged when its flags are first asked for.
    """

    def judged(frame: tuple[int, int]) -> str:
        time, channel = frame
        reading, scene = readings[channel], readings[channel].scene
        if scene.doubt:
            return scene.doubt
        if is_in_memory(mask) and not np.asarray(mask.select({"T": time, "C": channel})).any():
            return NOT_VESSELS
        if time != scene.spot.time:
            moved = replace(scene, spot=scene.spot._replace(time=time))
            reading = Reading.of(finders[channel], moved)
        return find_fault(finders[channel], reading)

    def flags() -> Flags:
        frames = [(at["T"], at["C"]) for at in mask.grid.positions("TC")]
        return {at: why for at, why in zip(frames, staged_map(judged, frames), strict=True) if why}

    own = flags() if is_in_memory(mask) or mask.grid.size("T") == 1 else LazyFlags(flags)
    return mask.changed(
        details=replace(mask.details, flags=derived_flags(_joined, mask.flags, own))
    )


def find_fault(finder: FieldFinder, reading: Reading) -> str:
    """Why the vessels in the frame of a reading cannot be trusted, or ""."""
    (values, field), scene = reading.patch, reading.scene
    is_photograph = scene.outline.rim == "round" and scene.kind == "fundus"
    if is_photograph and scene.vessels == "dark" and (fault := _retinal_fault(finder, scene)):
        return fault
    if np.mean(reading.vesselness > 0.5) > MOST_COVER:
        return ""
    # It takes dark vessels, and neither measure that is used here depends on the level of black.
    clarity = clarity_of(values.max() + np.ptp(values) - values, field, reading.vesselness > 0.5)
    if clarity is None:  # A retina has vessels everywhere. Elsewhere they may lie beside the patch.
        return NOT_VESSELS if is_photograph else ""
    if clarity.contrast_to_noise < LEAST_CONTRAST_TO_NOISE:
        return DARK
    return BLURRED if clarity.sharpness < LEAST_SHARPNESS[scene.kind] else ""


def _retinal_fault(finder: FieldFinder, scene: Scene) -> str:
    """From the whole field, since haze hides fine vessels long before those of any one patch."""
    halved = scene.with_width(2 * scene.vessel_width, finder.channel.grid)
    values, field = halved.whole_plane(finder, OVERVIEW_SIDE)
    if not field[1:, 1:].any():
        return NOT_VESSELS
    depth = 1 - values / np.minimum(local_mean(values, field, OVERVIEW_SIGMA), -1e-6)
    contrast = np.percentile(depth[field], LARGE_VESSEL_PERCENTILE)
    rows, columns = np.indices(field.shape) < np.reshape(field.shape, (2, 1, 1)) / 2
    halves = [depth[field & half] for half in (rows, ~rows, columns, ~columns)]
    faintest = min(np.percentile(half, LARGE_VESSEL_PERCENTILE) for half in halves if half.size)
    noise = 0.74 * np.median(np.abs(np.diff(np.diff(depth, axis=0), axis=1))[field[1:, 1:]])
    if contrast**2 < LEAST_VISIBILITY * noise or faintest < FAINTEST_HALF * contrast:
        return HAZY
    return DARK if contrast < LEAST_RETINAL_CONTRAST_TO_NOISE * noise else ""


def _joined(*each: Flags) -> Flags:
    frames = sorted({frame for flags in each for frame in flags})
    return {at: "; ".join(flags[at] for flags in each if at in flags) for at in frames}
