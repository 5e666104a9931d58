"""The one table of operations. Python's names, commands, recipe steps and warm-ups follow from it.

A recipe can reach no other code. No method is imported until it is used.
"""

from typing import TYPE_CHECKING

from napari_fovea.core.operation import Operation

if TYPE_CHECKING:  # What editors and type checkers see of `napari_fovea.denoise` and the others.
    from napari_fovea.denoising.denoise import denoise as denoise
    from napari_fovea.fusion.fuse import fuse as fuse
    from napari_fovea.fusion.quality.fusion_quality import fusion_quality as fusion_quality
    from napari_fovea.fusion.quality.fusion_quality import lost_edges as lost_edges
    from napari_fovea.registration.motion.stabilize import stabilize as stabilize
    from napari_fovea.registration.register import register as register
    from napari_fovea.registration.template.match_template import match_template as match_template
    from napari_fovea.registration.transform import apply_transform as apply_transform
    from napari_fovea.stitching.stitch import stitch as stitch
    from napari_fovea.vessels.measurement.measure_vessels import measure_vessels as measure_vessels
    from napari_fovea.vessels.retina.measure_retina import measure_retina as measure_retina
    from napari_fovea.vessels.retina.segment_retina import segment_retina as segment_retina
    from napari_fovea.vessels.segmentation.segment_vessels import segment_vessels as segment_vessels

_TABLE = (
    Operation(
        "fusion.fuse:fuse",
        result="fused",
        main="images",
        command="fuse",
        summary="Make one picture from a focus stack, or from several modalities.",
    ),
    Operation(
        "fusion.quality.fusion_quality:fusion_quality",
        result="quality",
        main="sources",
        command="quality",
        summary="Measure how much of its sources a fusion holds.",
    ),
    Operation(
        "fusion.quality.fusion_quality:lost_edges",
        result="lost_edges",
        main="sources",
        command="lost-edges",
        floats=("image",),
        summary="Map the edges that a fusion lacks.",
    ),
    Operation(
        "registration.register:register",
        result="registered",
        main="moving",
        command="register",
        summary="Align images to a fixed one.",
    ),
    Operation(
        "registration.motion.stabilize:stabilize",
        result="stabilized",
        main="movie",
        stack="T",
        command="stabilize",
        summary="Correct the drift of movies.",
    ),
    Operation(
        "registration.transform:apply_transform",
        result="transformed",
        command="apply",
        summary="Move images by a saved transform.",
    ),
    Operation(
        "registration.template.match_template:match_template",
        result="matches",
        command="match",
        summary="Find the copies of a small image in large ones.",
    ),
    Operation(
        "stitching.stitch:stitch",
        result="stitched",
        main="tiles",
        takes_tiles=True,
        command="stitch",
        floats=("shading",),
        summary="Join overlapping tiles into one picture.",
    ),
    Operation(
        "denoising.denoise:denoise",
        result="denoised",
        command="denoise",
        switches=("edges",),
        floats=("edges",),
        summary="Remove noise.",
    ),
    Operation(
        "vessels.segmentation.segment_vessels:segment_vessels",
        result="vessels",
        command="vessels",
        floats=("vesselness",),
        then="measure_vessels",
        summary="Segment blood vessels. A folder of results has their measurements too.",
    ),
    Operation(
        "vessels.measurement.measure_vessels:measure_vessels",
        result="measured",
        main="mask",
        command="measure",
        summary="Measure the vessels in masks.",
    ),
    Operation(
        "vessels.retina.segment_retina:segment_retina",
        result="retina",
        main="photograph",
        command="retina",
        then="measure_retina",
        summary="Find arteries, veins, disc and fovea, for research. A folder has a row an eye.",
    ),
    Operation(
        "vessels.retina.measure_retina:measure_retina",
        result="calibres",
        main="mask",
        command="calibres",
        summary="Measure a retina from its mask and its disc, for research.",
    ),
    Operation("recipe.builtin_steps:calibrate", result="calibrated"),
    Operation("recipe.builtin_steps:take_channel", result="channel"),
    Operation("recipe.builtin_steps:stack_channels", result="channels", main="images"),
    Operation("registration.motion.stacking:stack_sections", result="sections", main="images"),
    Operation("recipe.builtin_steps:read_transform", result="loaded", main=""),
)
OPERATIONS = {operation.name: operation for operation in _TABLE}
# The others only arrange what a recipe passes from step to step.
PUBLIC = {name: operation for name, operation in OPERATIONS.items() if operation.command}
