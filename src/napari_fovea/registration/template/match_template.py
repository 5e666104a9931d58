"""`match_template`: every copy of a small image in a large one, at any turn and size."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Interval
from numpy.typing import ArrayLike, NDArray

from napari_fovea.core.errors import InputError
from napari_fovea.core.examples import phantom
from napari_fovea.core.execution.driver import Block, Tiling, map_blocks
from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image import Image, ImageLike, as_image
from napari_fovea.core.image.sampling import unit_scale
from napari_fovea.core.numerics.transforms import Float64Array, pixel_to_world, unit_change
from napari_fovea.core.parameters import Channel, Display, operation
from napari_fovea.core.report import Report
from napari_fovea.registration.register import ChannelSetting
from napari_fovea.registration.similarity.frames import Frame, Pyramid
from napari_fovea.registration.similarity.reading import one_frame, read_frame
from napari_fovea.registration.template.copies import FAIR_SCORE, Copy, CopyFinder, Template

if TYPE_CHECKING:
    import pandas as pd

SMALLEST_TEMPLATE = 8
# An image is averaged down while the smallest copy stays this many pixels across.
SHARP_ENOUGH = 256
TILE_SIDE = 2048
UNIT_SQUARE = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])


@dataclass(frozen=True)
class Match:
    """One copy of the template, in the image's world coordinates.

    The template is turned by `angle` degrees, anticlockwise on screen, and enlarged by `scale`.
    `score` is the NCC. `corners` is its outline, and `position` is its plane in a stack or movie.
    """

    center: Float64Array
    angle: float
    scale: float
    score: float
    corners: Float64Array
    position: dict[str, int]


@dataclass(frozen=True)
class Matches:
    """The copies, best first. They are `reliable` if the best has a fair score."""

    TABLES = ("matches",)

    matches: list[Match]
    reliable: bool

    @property
    def table(self) -> "pd.DataFrame":
        """A row a match."""
        import pandas as pd  # Slow to import.

        planes = [axis.lower() for match in self.matches[:1] for axis in match.position]
        rows = [
            (*match.position.values(), *match.center, match.angle, match.scale, match.score)
            for match in self.matches
        ]
        return pd.DataFrame(
            rows, columns=[*planes, "center_y", "center_x", "angle", "scale", "score"]
        )

    def report(self) -> Report:
        count = len(self.matches)
        report = Report(figures={"count": count}, tables={"matches": self.table})
        if not count:
            return replace(
                report, warning="No copy was found: lower the score, or widen the ranges."
            )
        best = self.matches[0]
        if not self.reliable:
            warning = f"No good copy was found: the best scores only {best.score:.2f}."
            return replace(report, warning=warning)
        found = "1 match, which" if count == 1 else f"{count} matches. The best"
        pose = f"at {best.angle:z.1f}° and scale {best.scale:.3f}"
        return replace(report, summary=f"{found} scores {best.score:.2f}, {pose}.")


@operation
def match_template(
    image: ImageLike,
    template: ImageLike | None = None,
    angles: Annotated[tuple[float, float], Interval(ge=-360, le=360), Display(step=5)] = (
        -180,
        180,
    ),
    scales: Annotated[tuple[float, float], Interval(ge=0.25, le=4), Display(step=0.05)] = (
        0.7,
        1.4,
    ),
    *,
    min_score: Annotated[
        float | None, Interval(ge=0.1, le=1), Display(label="Lowest score")
    ] = None,
    max_matches: Annotated[
        int | None, Interval(ge=1), Display(advanced=True, label="Most matches", unset="All")
    ] = None,
    channel: ChannelSetting = None,
    rectangle: ArrayLike | None = None,
    rectangle_at: dict[str, int] | None = None,
) -> Matches:
    """Find the copies of `template` in each plane of `image`, without overlaps.

    Parameters
    ----------
    image
        Where to look.
    template
        What to look for: one plane, in which NaN marks what does not belong.
    angles
        The lowest and highest turn to try, in degrees anticlockwise.
    scales
        The smallest and largest size to try, as a factor on the template's.
    min_score
        Copies that correlate less, from 0 to 1, are left out. Auto keeps the best match, and all
        that score nearly as well.
    max_matches
        Keep no more than this many in each plane.
    channel
        The channel that is compared. By default it is the mean of all.
    rectangle
        In place of `template`: the four corners of a part of `image`, in its world coordinates.
    rectangle_at
        The plane that `rectangle` is cut from, as in `{"T": 3}`. By default it is the first.

    Returns
    -------
    Matches
        The `matches`, best first, and a `table` of them.
    """
    image = as_image(image)
    if (template is None) == (rectangle is None):
        raise InputError("Give either a template image or a rectangle drawn on the image.")
    if template is None:
        plane = _plane(image, {"T": 0, "Z": 0} | (rectangle_at or {}), channel)
        pattern = _cut_out(plane, np.asarray(rectangle, np.float64))
    else:
        pattern = _whole(as_image(template, "template", smallest=SMALLEST_TEMPLATE), image, channel)
    spacings = _require_fit(pattern, image, scales)
    factors = np.maximum(scales[0] * pattern.frame.size / spacings // SHARP_ENOUGH, 1).astype(int)
    with stage(0, 0.1):
        finder = CopyFinder(pattern, angles, scales, float((spacings * factors).min()), min_score)
    with stage(0.1, 1):
        planes = _copies_by_plane(image, channel, finder, factors)
    best = max((copy.score for copies in planes.values() for copy in copies), default=0.0)
    matches = [
        _match(copy, pattern, image, {"T": time, "Z": depth})
        for (time, depth), copies in planes.items()
        for copy in finder.kept(copies, best)[:max_matches]
    ]
    return Matches(
        sorted(matches, key=lambda match: -match.score), best >= (min_score or FAIR_SCORE)
    )


def _plane(image: Image, position: dict[str, int], channel: Channel) -> Image:
    return one_frame(image.select(position), 0, channel)


def _copies_by_plane(
    image: Image, channel: Channel, finder: CopyFinder, factors: NDArray[np.int_]
) -> dict[tuple[int, int], list[Copy]]:
    """By time point and slice. Tiles overlap enough for each copy to lie whole in one."""
    unit, scale = image.grid.length_unit, unit_scale(image)
    halos = np.ceil(finder.reach / 2 / pixel_to_world(image.grid, "YX", unit).steps).astype(int)
    sides = np.maximum(TILE_SIDE * factors, 2 * halos)
    tiling = Tiling("YX", tuple(sides.tolist()), tuple(halos.tolist()))

    def search(block: Block) -> tuple[tuple[int, int], list[Copy]]:
        plane = block.position["T"], block.position["Z"]
        with stage(0, 0.05):
            part = _plane(image, dict(zip("TZ", plane, strict=True)), channel).select(block.window)
            tile = Pyramid(read_frame(part, "YX", unit, scale, factors))
        with stage(0.05, 1):
            return plane, finder.copies(tile)

    planes: dict[tuple[int, int], list[Copy]] = defaultdict(list)
    for plane, copies in map_blocks(search, image.grid.select({"C": 0}), tiling):
        planes[plane] += copies
    return planes


def _match(copy: Copy, template: Template, image: Image, position: dict[str, int]) -> Match:
    to_own = unit_change(image.grid, "YX", image.grid.length_unit).inverse()
    outline = (to_own @ copy.pose).map_points(template.outline)
    position = {axis: index for axis, index in position.items() if image.grid.size(axis) > 1}
    return Match(outline.mean(axis=0), copy.angle, copy.pose.scale, copy.score, outline, position)


def _whole(template: Image, image: Image, channel: Channel) -> Template:
    """A template image. One with no pixel size of its own has the image's."""
    if template.grid.size("Z") * template.grid.size("T") > 1:
        raise InputError(f"'{template.name}' has several planes: give one, or draw a rectangle.")
    unit = image.grid.length_unit
    frame = read_frame(one_frame(template, 0, channel), "YX", unit, unit_scale(template))
    to_world = pixel_to_world(template.grid, "YX", unit)
    if not template.grid.is_calibrated:
        borrowed = pixel_to_world(image.grid, "YX", unit)
        frame, to_world = (
            Frame(frame.values, borrowed @ to_world.inverse() @ frame.to_world),
            borrowed,
        )
    return Template(frame, to_world.map_points(UNIT_SQUARE * template.grid.sizes("YX") - 0.5))


def _cut_out(plane: Image, rectangle: Float64Array) -> Template:
    """The part of `plane` inside a rectangle, which may be turned."""
    if rectangle.shape != (4, 2) or not np.isfinite(rectangle).all():
        raise InputError("The rectangle needs four corners, each as a row and a column.")
    unit = plane.grid.length_unit
    outline = unit_change(plane.grid, "YX", unit).map_points(rectangle)
    in_pixels = pixel_to_world(plane.grid, "YX", unit).inverse().map_points(outline)
    starts = np.maximum(np.ceil(in_pixels.min(axis=0)), 0).astype(int)
    stops = np.minimum(np.floor(in_pixels.max(axis=0)) + 1, plane.grid.sizes("YX")).astype(int)
    edges = in_pixels[[1, 3]] - in_pixels[0]
    narrowest = abs(np.linalg.det(edges)) / max(np.linalg.norm(edges, axis=1).max(), 1)
    if min(*(stops - starts), narrowest + 1) < SMALLEST_TEMPLATE:
        raise InputError(
            f"The rectangle holds too little of '{plane.name}': draw one on the image, "
            f"at least {SMALLEST_TEMPLATE} pixels across."
        )
    part = plane.select(dict(zip("YX", map(slice, starts, stops), strict=True)))
    template = Template(read_frame(part, "YX", unit, unit_scale(part)), outline)
    places = template.frame.to_world.map_points(
        np.moveaxis(np.indices(template.frame.shape), 0, -1)
    )
    template.frame.values[~template.holds(places)] = np.nan
    return template


def _require_fit(template: Template, image: Image, scales: tuple[float, float]) -> Float64Array:
    """Refuse a template that cannot be found in `image`, and return the image's pixel sizes."""
    spacings = pixel_to_world(image.grid, "YX", image.grid.length_unit).steps
    edges = np.sort(template.from_unit_square.steps)
    if (np.clip(1, *scales) * edges > 1.001 * np.sort(spacings * image.grid.sizes("YX"))).any():
        raise InputError(
            f"The template is larger than '{image.name}': swap the two, or check their pixel sizes."
        )
    if scales[1] * edges[0] < (SMALLEST_TEMPLATE - 2) * spacings.max():
        raise InputError(
            f"The template covers only a few pixels of '{image.name}': check their pixel sizes."
        )
    if template.frame.is_blank:
        raise InputError(
            "The template is blank: choose a part of the image that shows some detail."
        )
    return spacings


def example() -> dict[str, Any]:
    return {"image": phantom(), "template": Image(np.asarray(phantom(1))[30:70, 40:88])}
