"""The options that every command has."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from napari_fovea.batch.worker import FileFormat
from napari_fovea.core.image.calibration import Calibration
from napari_fovea.recipe.model import Recipe

READING = Parameter(group=Group("Reading", sort_key=2))
WRITING = Parameter(group=Group("Writing and running", sort_key=3))


@Parameter(name="*", negative_bool=())
@dataclass(frozen=True, kw_only=True)
class Options:
    """How inputs are read, and how results are written.

    Parameters
    ----------
    axes
        A letter an axis, from T, C, Z, Y and X, in place of what each file says.
    pixel_size
        In place of each file's: one number, or one for each of Z, Y and X, as in 2x0.5x0.5.
    unit
        That of the pixel size: nm, um, mm or pixel.
    series
        Which image to open, counting from 1, where a file or folder holds several.
    suv
        Read PET in standardised uptake values (SUV), by body weight.
    stacks
        Take each folder of numbered pictures as one image, and not as one case a picture.
    format
        That of the images in a folder of results.
    overwrite
        Replace files that this command did not write. Inputs are never replaced.
    scheduler
        The address of a dask scheduler, to run on its workers.
    """

    axes: Annotated[str | None, READING] = None
    pixel_size: Annotated[str | None, READING] = None
    unit: Annotated[str | None, READING] = None
    series: Annotated[int | None, READING] = None
    suv: Annotated[bool, READING] = False
    stacks: Annotated[bool, READING] = False
    format: Annotated[FileFormat, WRITING] = "ome.tif"
    overwrite: Annotated[bool, WRITING] = False
    scheduler: Annotated[str | None, WRITING] = None

    def applied_to(self, recipe: Recipe) -> Recipe:
        calibration = Calibration.parse(self.axes, self.pixel_size, self.unit)
        return recipe.with_geometry(
            **calibration.as_plain(), series=self.series, suv=self.suv or None
        )


NO_OPTIONS = Options()
