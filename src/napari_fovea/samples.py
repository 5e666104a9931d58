"""The sample images that come with the package. sample_data/README.md has their credits."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from napari_fovea.core.image import Image
from napari_fovea.core.image.metadata import Metadata
from napari_fovea.io.read import read

FOLDER = Path(str(files("napari_fovea_data").joinpath("napari.yaml"))).with_name("sample_data")
TILE_STEP = 152


def _sample(
    file: str, name: str, axes: str, spacing: float | tuple[float, ...] = 1, unit: str = "pixel"
) -> Image:
    return read(FOLDER / file, axes=axes, spacing=spacing, unit=unit).changed(name=name)


def focus_stack() -> list[Image]:
    return [_sample("focus_stack.tif", "focus stack (simulated)", "ZYXS", (2, 0.5, 0.5), "um")]


def pet_and_mri() -> list[Image]:
    mri = _sample("mri.png", "MRI (simulated)", "YX", 0.5, "mm")
    pet = _sample("pet.png", "PET (simulated)", "YX", 2, "mm")
    affine = pet.affine
    affine[:2, 2] = (2 - 0.5) / 2  # The two share a corner, not a pixel centre.
    pet = pet.changed(grid=replace(pet.grid, affine=affine))
    return [mri.changed(modality="MR"), pet.changed(modality="PT")]


def two_focuses_and_their_mean() -> list[Image]:
    (stack,) = focus_stack()
    near, far = (stack.select({"Z": depth}) for depth in (1, 5))
    mean = near.data[...] // 2 + far.data[...] // 2
    return [
        near.changed(name="near focus (simulated)"),
        far.changed(name="far focus (simulated)"),
        near.changed(name="their mean", data=mean),
    ]


def retina() -> list[Image]:
    return [_sample("retina.jpg", "retina", "YXS")]


def retina_and_angiogram() -> list[Image]:
    return [*retina(), _sample("angiogram.jpg", "angiogram (simulated)", "YX")]


def retina_and_vessels() -> list[Image]:
    mask = _sample("retina_vessels.png", "retina vessels (model-labelled)", "YX")
    return [*retina(), mask.changed(data=mask.data[...] // 255, details=Metadata(is_labels=True))]


def retina_and_its_parts() -> list[Image]:
    from napari_fovea.vessels.retina.segment_retina import segment_retina  # Slow to import.

    found = segment_retina(*retina())
    parts = {"arteries and veins": found.mask, "disc": found.disc}
    return [
        *retina(),
        *(one.changed(name=f"{name} (model-labelled)") for name, one in parts.items()),
    ]


def tissue_and_template() -> list[Image]:
    return [_sample("tissue.jpg", "tissue", "YXS"), _sample("template.png", "template", "YXS")]


def noisy_confocal() -> list[Image]:
    return [_sample("first_take.png", "noisy confocal (simulated)", "YX", 0.5, "um")]


def two_noisy_takes() -> list[Image]:
    return [
        *noisy_confocal(),
        _sample("second_take.png", "second take (simulated)", "YX", 0.5, "um"),
    ]


def drifting_movie() -> list[Image]:
    return [_sample("drifting_movie.tif", "drifting movie (simulated)", "TYX", 0.5, "um")]


def tiles() -> list[Image]:
    """Three rows of three, each at the stage's position, which is a few pixels off."""
    stack = _sample("tiles.tif", "tile", "ZYXS", 0.5, "um")
    placed = []
    for number in range(stack.grid.size("Z")):
        tile = stack.select({"Z": number})
        affine = tile.affine
        affine[:2, -1] = [0.5 * TILE_STEP * cell for cell in divmod(number, 3)]
        grid = replace(tile.grid, affine=affine)
        placed.append(tile.changed(grid=grid, name=f"tile {number + 1} (simulated)"))
    return placed
