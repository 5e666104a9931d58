"""`segment_retina`: arteries, veins, the optic disc and the fovea in one photograph."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage as ndi

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.padding import Padding
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize
from napari_fovea.core.numerics.transforms import Float64Array, pixel_to_world
from napari_fovea.core.parameters import operation
from napari_fovea.core.report import Report, flagged
from napari_fovea.vessels.retina import grades
from napari_fovea.vessels.retina.labels import NOTICE, RetinaLabels
from napari_fovea.vessels.retina.phantom import drawn_retina
from napari_fovea.vessels.retina.photograph import green_of, one_eye, samples_of
from napari_fovea.vessels.retina.segmentation import views
from napari_fovea.vessels.retina.segmentation.classes import classify
from napari_fovea.vessels.retina.segmentation.landmarks import find_disc, find_fovea
from napari_fovea.vessels.retina.segmentation.quality import Clarity, clarity_of, grey_level_of

# In the pixels of the network's view: the spot that marks the fovea, and the smallest vessel.
FOVEA_RADIUS, SMALLEST_PART = 10, 20
# Of the wide vessels' pixels, the share whose class two views must agree on.
LEAST_AGREEMENT = 0.9


@dataclass(frozen=True)
class RetinaSegmentation:
    """What `segment_retina` returns. The three images lie on the photograph's pixels.

    `mask` is 1 on arteries, 2 on veins and 3 where they cross, and carries the field of view and
    any flags. `disc` is empty if no optic disc is seen. `fovea` is the (y, x) of its centre in
    world coordinates, or None, and `fovea_mask` marks it with a spot. `agreement` is the share of
    the wide vessels that got the same class in two views of the photograph.
    """

    mask: Image
    disc: Image
    fovea_mask: Image
    fovea: tuple[float, float] | None
    clarity: Clarity | None
    agreement: float | None

    @property
    def grade(self) -> grades.Grade:
        """ "good", "doubtful" (look at it) or "ungradable" (it will not be measured)."""
        return grades.grade_of(grades.reasons_of(self.mask.flags.values()))

    def report(self) -> Report:
        seen = {
            "arteries and veins": np.any(self.mask),
            "the optic disc": np.any(self.disc),
            "the fovea": self.fovea is not None,
        }
        found, absent = ([name for name in seen if seen[name] == side] for side in (True, False))
        sentences = [f"Found {', '.join(found)}."] * bool(found)
        sentences += [f"Not seen: {', '.join(absent)}."] * bool(absent)
        figures: dict[str, Any] = asdict(self.clarity) if self.clarity else {}
        figures |= {} if self.agreement is None else {"agreement": self.agreement}
        return Report(
            " ".join([*sentences, f"The photograph is {self.grade}."]) + f"\n{NOTICE}",
            figures=figures,
            warning=flagged(self.mask.flags.values(), 1),
        )


@operation
def segment_retina(photograph: ImageLike) -> RetinaSegmentation:
    """Find the arteries, veins, optic disc and fovea in a fundus photograph, for research.

    Parameters
    ----------
    photograph
        One eye, in colour or grey, at any size. It may be centred on the disc or the macula,
        cropped, or wide-field.

    Returns
    -------
    RetinaSegmentation
        A disc or fovea that is not in the picture is absent. A picture that is no retina gets an
        empty mask and a flag.
    """
    source = one_eye(photograph, "photograph")
    to_world = pixel_to_world(source.grid, "YX", source.grid.length_unit)
    spacing = (1.0, 1.0) if source.grid.unsized("YX") else tuple(to_world.steps)
    fundus = views.find_fundus(samples_of(source), spacing)
    with stage(0.05, 0.6):
        view = fundus and views.best_view(fundus)
    if not (fundus and view and view.is_retina):
        return _nothing_in(source)
    with stage(0.6, 0.85):
        other = views.second_opinion(view)
    agrees = (view.logits.artery > 0) == (other.artery > 0)
    view = views.with_opinion(view, other)
    vessels = _without_specks(view.vessels)
    grey_level = grey_level_of(green_of(fundus.samples))
    if not (clarity := clarity_of(green_of(view.samples), view.field, vessels, grey_level)):
        return _nothing_in(source)
    agreement = float(agrees[view.wide_vessels].mean()) if view.wide_vessels.any() else 0.0
    reasons = clarity.faults
    if len(view.samples) == 1:
        reasons.append(grades.ANGIOGRAM if view.is_inverted else grades.GREY)
    elif agreement < LEAST_AGREEMENT:
        reasons.append(grades.UNSURE)

    with stage(0.85, 1):
        reach = ndi.binary_dilation(vessels, np.ones((3, 3), bool))
        classes = classify(vessels, view.field, view.logits.artery, reach)
    labels = _nearest(classes, fundus.field.shape) * _above_zero(view.logits.vessel, fundus)
    disc_map = find_disc(view)
    disc = np.zeros_like(fundus.field) if disc_map is None else _above_zero(disc_map, fundus)
    centre = find_fovea(view, None if disc_map is None else disc_map > 0)
    spot, fovea = np.zeros_like(fundus.field), None
    if centre is not None:
        steps = np.divide(fundus.field.shape, view.field.shape)
        centre = (centre + 0.5) * steps - 0.5
        spot = _ellipse(spot.shape, centre, np.maximum(FOVEA_RADIUS * steps, 1))
        fovea = tuple(to_world.map_points(centre + [part.start for part in fundus.window]).tolist())

    def whole(part: NDArray[Any]) -> NDArray[Any]:
        plane = np.zeros(source.grid.sizes("YX"), part.dtype)
        plane[fundus.window] = part
        return plane

    field = whole(fundus.field)
    mask = _on(source, whole(labels), field, reasons)
    landmarks = (_on(source, whole(part), field) for part in (disc, spot))
    return RetinaSegmentation(mask, next(landmarks), next(landmarks), fovea, clarity, agreement)


def _nothing_in(source: Image) -> RetinaSegmentation:
    nowhere = np.zeros(source.grid.sizes("YX"), bool)
    field = np.isfinite(samples_of(source)).all(axis=0)
    mask = _on(source, nowhere.astype(np.uint8), field, [grades.NO_RETINA])
    disc, spot = (_on(source, nowhere.copy(), field) for _ in range(2))
    return RetinaSegmentation(mask, disc, spot, None, None, None)


def _on(source: Image, plane: NDArray[Any], field: Any, reasons: list[str] | None = None) -> Image:
    """Labels on the photograph's pixels, with no data outside the `field`."""
    reasons = [*source.flags.values(), *(reasons or ())]
    flags = {(0, 0): grades.SEPARATOR.join(dict.fromkeys(reasons))} if reasons else {}
    names = source.details.channel_names if source.grid.size("C") == 1 else ()
    details = replace(source.details.for_result("labels"), flags=flags, channel_names=names)
    image = Image.on(source.grid.reordered("YX"), plane, source.name)
    return image.changed(details=details, padding=Padding.around(field, "YX"))


def _without_specks(vessels: Mask) -> Mask:
    parts, _ = ndi.label(vessels, np.ones((3, 3)))
    return np.asarray(vessels & (np.bincount(parts.ravel()) >= SMALLEST_PART)[parts])


def _above_zero(logits: Float32Array, fundus: views.Fundus) -> Mask:
    """At the photograph's own resolution, where the outline is smooth."""
    enlarged, zoom = resize(logits, fundus.field.shape), len(fundus.field) / len(logits)
    return (gaussian(enlarged, zoom / 4 if zoom > 2 else 0) > 0) & fundus.field


def _nearest(labels: RetinaLabels, shape: tuple[int, ...]) -> RetinaLabels:
    for axis, (old, new) in enumerate(zip(labels.shape, shape, strict=True)):
        labels = labels.take((2 * np.arange(new) + 1) * old // (2 * new), axis)
    return labels


def _ellipse(shape: tuple[int, ...], centre: Float64Array, radii: Float64Array) -> Mask:
    rows, columns = (
        ((np.arange(length) - middle) / radius) ** 2
        for length, middle, radius in zip(shape, centre, radii, strict=True)
    )
    return np.asarray(columns < 1 - rows[:, None])


def example() -> dict[str, Any]:
    return {"photograph": Image(drawn_retina().photograph)}
