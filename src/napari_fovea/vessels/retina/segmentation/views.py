"""The photograph at the scale, and with the sign, at which the network reads it best."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.numerics.field_of_view import find_aperture, find_field, shrunk, unpadded
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.core.numerics.resize import resize, zoomed
from napari_fovea.vessels.measurement.thinning import thin
from napari_fovea.vessels.retina.network import FIELD_DIAMETER, RetinaLogits, retina_logits

# The rim of the field, which is dim or glares, as a share of its diameter.
RIM = 0.005
# The radius in pixels of the widest twentieth of the vessels, in a field of FIELD_DIAMETER.
USUAL_RADIUS, WIDEST_PERCENTILE = 4.6, 95
# The optic disc's diameter there.
USUAL_DISC = 115
# The network reads as well at this factor more or less.
SCALE_TOLERANCE = 1.5
LONGEST_SIDE, SHORTEST_SIDE, LARGEST_ZOOM = 2048, 128, 2.5
# What is tried if the usual reading shows no retina: an angiogram, a crop and a wide field.
OTHER_READINGS = ((1.0, True), (0.4, False), (2.0, False))
SECOND_VIEW_ZOOM = 0.7
# Chances of 0.9 and of 0.2.
SURE_LOGIT, POSSIBLE_LOGIT = 2.2, -1.4
LEAST_EVIDENCE = 0.2
# With neither colour nor a round field, the evidence counts less: it may be an X-ray angiogram.
PLAIN_PRIOR = 0.65


@dataclass(frozen=True)
class Fundus:
    """The part of a photograph, at `window`, that holds its `field` of view. Black is zero."""

    samples: Float32Array
    field: Mask
    window: tuple[slice, slice]
    diameter: float
    aspect: tuple[float, float]
    """The sides of a pixel over the shorter one."""
    is_round: bool

    def shape_at(self, zoom: float) -> tuple[int, ...]:
        """With square pixels, `zoom` times as many a side, within what is worth computing."""
        shape = np.multiply(self.field.shape, self.aspect)
        zoom = max(min(zoom, LARGEST_ZOOM, LONGEST_SIDE / shape.max()), SHORTEST_SIDE / shape.max())
        return zoomed(shape.tolist(), zoom)


@dataclass(frozen=True)
class View:
    """A resized copy of a `Fundus`, with dark vessels, and what the network makes of it."""

    samples: Float32Array
    field: Mask
    logits: RetinaLogits
    is_inverted: bool
    prior: float

    @cached_property
    def vessels(self) -> Mask:
        return (self.logits.vessel > 0) & self.field

    @cached_property
    def wide_vessels(self) -> Mask:
        """The middle of those that are four pixels wide or more."""
        return gaussian(self.vessels.astype(np.float32), 2.0) > 0.7

    @cached_property
    def evidence(self) -> float:
        """For a retina, from 0 to 1: the network's own chance, times how sure its vessels are."""
        if not self.vessels.any():
            return 0.0
        vessel = self.logits.vessel[self.field]
        sure = np.count_nonzero(vessel > SURE_LOGIT) / np.count_nonzero(vessel > POSSIBLE_LOGIT)
        return float(self.prior * sure * expit(self.logits.fundus[self.field]).mean())

    @property
    def disc_diameter(self) -> float:
        return float(2 * np.sqrt(np.count_nonzero(self.logits.disc[self.field] > 0) / np.pi))

    @property
    def is_retina(self) -> bool:
        return self.evidence > LEAST_EVIDENCE


def find_fundus(samples: Float32Array, spacing: tuple[float, ...]) -> Fundus | None:
    """None if the photograph is blank. Takes over `samples`."""
    known = np.asarray(np.isfinite(samples.sum(axis=0)))
    if not known.any() or (darkest := np.nanmin(samples)) == np.nanmax(samples):
        return None
    if not known.all():
        samples[:, ~known] = darkest
    aspect = np.divide(spacing, min(spacing))
    extent = np.multiply(known.shape, aspect)
    zoom = min(1.0, FIELD_DIAMETER / extent.max())
    small = resize(samples, (len(samples), *zoomed(extent.tolist(), zoom)))
    circle = find_field(small)
    found = circle or find_aperture(small)
    # Without a dark surround, the darkest pixel is no measure of black.
    if found or darkest < 0:
        samples -= darkest
    inside = found.inside if found else unpadded(small.max(axis=0))
    inside = inside & (resize(known.astype(np.float32), inside.shape) > 0.5)
    diameter = found.diameter if found else max(inside.shape)
    field = known & (resize(shrunk(inside, RIM * diameter).astype(np.float32), known.shape) > 0.5)
    if not field.any():
        return None
    rows, columns = (np.flatnonzero(field.any(axis)) for axis in (1, 0))
    window = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    cropped = np.ascontiguousarray(samples[:, *window])
    return Fundus(
        cropped, field[window], window, diameter / zoom, (aspect[0], aspect[1]), bool(circle)
    )


def best_view(fundus: Fundus) -> View:
    """The reading that shows a retina, at a scale that gives its vessels their usual width."""
    usual = FIELD_DIAMETER / fundus.diameter
    with stage(0, 0.7):
        view = _view(fundus, fundus.shape_at(usual), is_inverted=False)
    for factor, is_inverted in OTHER_READINGS:
        if not view.is_retina:
            other = _view(fundus, fundus.shape_at(usual * factor), is_inverted)
            view = max(view, other, key=lambda each: each.evidence)
    # Twice, since vessels far too wide or too fine are drawn nearer their usual width.
    for _ in range(2):
        if not view.is_retina:
            break
        skeleton = thin(view.vessels)
        factor = USUAL_RADIUS / float(np.percentile(skeleton[skeleton > 0], WIDEST_PERCENTILE))
        rows = len(view.field)
        shape = fundus.shape_at(factor * rows / len(fundus.field) / fundus.aspect[0])
        # Blur also widens vessels, and shrinking would hide it. It leaves the disc as it is.
        may_shrink = not fundus.is_round or view.disc_diameter > SCALE_TOLERANCE * USUAL_DISC
        if (1 / SCALE_TOLERANCE if may_shrink else 0) < shape[0] / rows < SCALE_TOLERANCE:
            break
        if not (other := _view(fundus, shape, view.is_inverted)).is_retina:
            break
        view = other
    return view


def second_opinion(view: View) -> RetinaLogits:
    """The network's answer for a smaller copy, on the pixels of `view`."""
    shape = zoomed(view.field.shape, SECOND_VIEW_ZOOM)
    samples, field = _resized(view.samples, view.field, shape)
    logits = retina_logits(samples, field)
    return RetinaLogits(*(resize(plane, view.field.shape) for plane in logits))


def with_opinion(view: View, other: RetinaLogits) -> View:
    """`view` with the mean of both answers. Vessels show best large, and their class small."""
    own = view.logits
    mean = RetinaLogits(*((first + second) / 2 for first, second in zip(own, other, strict=True)))
    vessel, artery = (2 * own.vessel + other.vessel) / 3, (own.artery + 2 * other.artery) / 3
    return replace(view, logits=mean._replace(vessel=vessel, artery=artery))


def _view(fundus: Fundus, shape: tuple[int, ...], is_inverted: bool) -> View:
    samples, field = _resized(fundus.samples, fundus.field, shape)
    if is_inverted and field.any():
        grey = samples.mean(axis=0, keepdims=True)
        samples = 1.1 * grey[0][field].max() - grey
    prior = 1.0 if fundus.is_round or len(samples) > 1 else PLAIN_PRIOR
    return View(samples, field, retina_logits(samples, field), is_inverted, prior)


def _resized(
    samples: Float32Array, field: Mask, shape: tuple[int, ...]
) -> tuple[Float32Array, Mask]:
    return resize(samples, (len(samples), *shape)), resize(field.astype(np.float32), shape) > 0.9
