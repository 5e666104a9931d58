"""Deciding what a channel shows, and its vessels' sign and scale, by trying them on patches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from math import hypot, inf, log
from typing import Literal

from napari_fovea.vessels.segmentation.outline import LARGEST_PHOTOGRAPH, FieldFinder
from napari_fovea.vessels.segmentation.quality import NOT_VESSELS
from napari_fovea.vessels.segmentation.reading import Reading
from napari_fovea.vessels.segmentation.scene import WORKING_WIDTH, Patch, Polarity, Scene
from napari_fovea.vessels.segmentation.survey import Survey, survey

# How many times a patch is shrunk, while it keeps this many pixels a side.
SHRINKINGS, SMALLEST_PATCH = (1, 0.5, 2, 4, 8), 96
# With less evidence than the first nothing is a vessel. The second needs no further trial.
LEAST_EVIDENCE, PLAIN_EVIDENCE = 0.005, 0.02
# The scale nearest the image's own is taken that has this share of the best one's evidence.
ENOUGH_SHARE = 0.3
# At the right sign and scale the retinal network is at least this clear.
PLAIN_CLARITY = 0.25
# Without colour it must be surer, since an X-ray angiogram looks alike, and may be round too.
LEAST_RETINA_CHANCE, LEAST_GREY_RETINA_CHANCE = 0.5, 0.88
# A round field is a retina's unless the plane network, which is surer of anything, is this clearer.
CLARITY_MARGIN = 0.15
# A fundus's field is about this many typical vessels across. Its widest vessels then have about
# this radius, and the network reads them as well at this factor more or less.
WIDTHS_PER_FIELD, WIDEST_RADIUS, SCALE_TOLERANCE = 110, 4.0, 1.5
WIDE_PATCH_SIDE = 480


def best_reading(
    finder: FieldFinder,
    kind: Literal["fundus", "microscopy"] | None,
    vessels: Polarity | None,
    vessel_width: float | None,
) -> Reading:
    """The reading of a channel that shows vessels best, within what the user has given."""
    grid = finder.channel.grid
    is_flat = kind == "fundus" or (not kind and (grid.is_colour or grid.space == "YX"))
    found = survey(finder, ("round", "aperture") if is_flat else ())
    trial = _Trial(finder, found, (vessels,) if vessels else ("bright", "dark"), vessel_width)
    is_round = found.scene.outline.rim == "round"
    retina = trial.as_fundus(trial.signs[::-1]) if kind == "fundus" or is_round else None
    least = LEAST_RETINA_CHANCE if found.scene.has_colour else LEAST_GREY_RETINA_CHANCE
    if retina and (kind or retina.retina_chance > least):
        return retina
    best = trial.as_microscopy()
    scene = best.scene
    if retina and best.clarity < retina.clarity + CLARITY_MARGIN:
        return retina
    may_be_dark = "dark" in trial.signs and (scene.vessels == "dark" or scene.doubt)
    if is_flat and may_be_dark and not is_round:
        retina = trial.as_fundus(("dark",))
        if retina.retina_chance > least and retina.evidence > LEAST_EVIDENCE:
            return retina
    if scene.vessels == "bright" and scene.outline.rim == "aperture":  # It was an organ on black.
        return replace(best, scene=replace(scene, outline=finder.outline(scene.spot.frame, ())))
    return best


@dataclass(frozen=True)
class _Trial:
    finder: FieldFinder
    survey: Survey
    signs: tuple[Polarity, ...]
    given_width: float | None

    def as_fundus(self, signs: tuple[Polarity, ...]) -> Reading:
        """The first clear reading, at the scale that gives its vessels their usual width."""
        start = replace(self.survey.scene, kind="fundus", sample=self.survey.green)
        guess = self.given_width or self._fundus_width()
        widths = [guess] if self.given_width else [guess, max(guess / 2.5, WORKING_WIDTH / 2)]
        readings = []
        for width, spot, sign in product(widths, self.survey.spots, signs):
            readings.append(self._read(replace(start, spot=spot, vessels=sign), width))
            if readings[-1].clarity > PLAIN_CLARITY and readings[-1].widest_radius:
                return self._at_usual_width(readings[-1])
        usual = (one for one in readings if one.scene.vessel_width == guess)
        return max(usual, key=lambda reading: reading.evidence)

    def as_microscopy(self) -> Reading:
        """The reading with most evidence, or one nearer the image's own size with enough."""
        readings: list[Reading] = []
        for pair in self._each_place_and_scale():
            readings += pair
            if any(one.evidence > PLAIN_EVIDENCE for one in pair):
                break
        best = max(readings, key=lambda reading: reading.evidence)
        if best.evidence > LEAST_EVIDENCE:
            alike = (one for one in readings if one.scene.vessels == best.scene.vessels)
            enough = (one for one in alike if one.evidence >= ENOUGH_SHARE * best.evidence)
            return min(
                enough,
                key=lambda one: (abs(log(one.scene.vessel_width / WORKING_WIDTH)), -one.evidence),
            )
        # A few slabs say little of a large volume, whose finished mask is judged instead.
        doubt = "" if best.scene.kind == "volume" else NOT_VESSELS
        return replace(readings[0], scene=replace(readings[0].scene, doubt=doubt))

    def _each_place_and_scale(self) -> Iterator[list[Reading]]:
        grid = self.finder.channel.grid
        start = replace(self.survey.scene, kind="volume" if grid.space == "ZYX" else "microscopy")
        most = max(min(grid.sizes("YX")) / SMALLEST_PATCH, 1)
        # Enlarged, a volume would cost eight times as much.
        least = 1 if start.kind == "volume" else 0
        samples = {"bright": start.sample, "dark": self.survey.green}
        widths = [WORKING_WIDTH * factor for factor in SHRINKINGS if least <= factor <= most]
        for width, spot in product(
            [self.given_width] if self.given_width else widths, self.survey.spots
        ):
            yield [
                self._read(replace(start, spot=spot, vessels=sign, sample=samples[sign]), width)
                for sign in self.signs
            ]

    def _at_usual_width(self, reading: Reading) -> Reading:
        # Twice, since vessels far too wide or too fine are drawn nearer their usual width.
        for _ in range(2):
            if self.given_width or not _better_width(reading):
                break
            # A small patch may hold none of the widest vessels.
            values, field = reading.scene.whole_plane(self.finder, WIDE_PATCH_SIDE)
            wider = Reading(reading.scene, Patch(values[None], field[None]))
            if not (width := _better_width(wider)):
                break
            other = self._read(reading.scene, width)
            if other.clarity < reading.clarity / 2:
                break
            reading = other
        return reading

    def _fundus_width(self) -> float:
        """A first guess. A crop with no surround came from a field as wide as its diagonal."""
        outline = self.survey.scene.outline
        if outline.rim == "round":
            return outline.diameter / WIDTHS_PER_FIELD
        extent = outline.diameter or hypot(*self.finder.channel.grid.sizes("YX"))
        return max(extent / WIDTHS_PER_FIELD * (extent < LARGEST_PHOTOGRAPH), WORKING_WIDTH)

    def _read(self, scene: Scene, width: float) -> Reading:
        return Reading.of(self.finder, scene.with_width(width, self.finder.channel.grid))


def _better_width(reading: Reading) -> float | None:
    """The width at which a fundus's vessels would have their usual radius, if that is far off."""
    width, radius = reading.scene.vessel_width, reading.widest_radius or WIDEST_RADIUS
    wanted = max(width * radius / WIDEST_RADIUS, min(width, WORKING_WIDTH))
    # Blur also widens vessels, and shrinking a whole photograph would hide it.
    most = inf if reading.scene.outline.rim == "round" else SCALE_TOLERANCE
    return None if 1 / SCALE_TOLERANCE < wanted / width < most else wanted
