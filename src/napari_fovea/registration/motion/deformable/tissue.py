"""The third pass, for tissue that breathes or beats: each frame is bent onto the mean of many."""

import numpy as np

from napari_fovea.core.execution.progress import stage
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.transforms import Affine, Deformation, Float64Array, SpatialMap
from napari_fovea.registration.motion.comparison.patches import patch_terms
from napari_fovea.registration.motion.comparison.templates import RunningMean
from napari_fovea.registration.motion.deformable.bending import CosineBasis, FieldFitter
from napari_fovea.registration.motion.refinement import BATCH_FRAMES, batches
from napari_fovea.registration.motion.series import Level
from napari_fovea.registration.motion.survey import MovieSurvey
from napari_fovea.registration.motion.tracking import Track

# By default the field has this many patches across, and a patch no fewer pixels than this.
PATCHES_ACROSS, SMALLEST_PATCH = 10, 12
# A patch spans at least this many pixels on the coarsest level, and at most on the finest.
COARSEST_PATCH, FINEST_PATCH = 5, 60
BAND = 0.7, 2.2
ROUNDS, IN_TIME = 2, 2
MEMORY = 0.8
INVERSION_STEPS = 8


def field_fitter(
    levels: list[Level], patch_size: float | None, across: int = PATCHES_ACROSS
) -> tuple[FieldFitter, list[Level]]:
    """For patches of this many pixels of the movie, and the levels to fit on, coarse to fine."""
    finest = levels[0]
    pixel = finest.spacing / finest.factors[-1]
    size = pixel * max(patch_size or finest.side * finest.spacing / pixel / across, SMALLEST_PATCH)
    size = min(size, finest.side * finest.spacing)
    useful = [each for each in levels if COARSEST_PATCH <= size / each.spacing <= FINEST_PATCH]
    useful = useful or levels[:1]
    return FieldFitter(CosineBasis(useful[0], size)), useful[::-1]


def bend(
    survey: MovieSurvey, track: Track, poses: Float64Array, patch_size: float | None
) -> list[SpatialMap]:
    """The map from the first frame to each, which lie at these rigid `poses`."""
    fitter, levels = field_fitter(survey.levels, patch_size)
    maps: list[SpatialMap] = []
    for frames in batches(track, poses, levels[-1]):
        if frames.start in track.scenes:
            means = [RunningMean(level) for level in levels]
        for mean in means:
            mean.follow(poses[frames[len(frames) // 2]])
        chosen = np.flatnonzero(track.poses.is_located[frames.start : frames.stop])
        found, canvas = fitter.zeros(len(frames)), means[-1].canvas
        with stage(frames.start / len(poses), frames.stop / len(poses)):
            if chosen.size:
                located = (frames.start + chosen).tolist()
                found[chosen] = _fitted(survey, located, poses[located], means, fitter)
        if not frames.start:
            first, first_canvas = found[:1], canvas
        # Where the nodes of the first frame's world lie in the mean, which has the usual shape.
        nodes, shape = fitter.basis.nodes(canvas)
        points = unbent = nodes.map_points(np.indices(shape).reshape(len(shape), -1).T)
        for _ in range(INVERSION_STEPS):
            unbent = points - fitter.basis.at(first, unbent, first_canvas)[0].T
        fields = (unbent - points).T + fitter.basis.at(found, unbent, canvas)
        own, back = poses[frames.start : frames.stop], np.linalg.inv(poses[0])
        turned = (own[:, :-1, :-1] @ fields).astype(np.float32).reshape(len(own), -1, *shape)
        nodes = Affine(poses[0]) @ nodes
        maps += [
            Deformation(Affine(pose), field, nodes)
            for pose, field in zip(own @ back, turned, strict=True)
        ]
    return [Affine.identity(canvas.ndim), *maps[1:]]


def _fitted(
    survey: MovieSurvey,
    frames: list[int],
    poses: Float64Array,
    means: list[RunningMean],
    fitter: FieldFitter,
) -> Float32Array:
    found, everyone = fitter.zeros(len(frames)), np.ones(len(frames), bool)
    details = [survey.detail(frames, mean.level, BAND) for mean in means]
    # Frames step at once, so two alone would swap places.
    share = np.float32(1 - 1 / max(len(frames) + means[0].weight, 2))
    counts, is_first = schedule(len(means)), not means[0].weight
    for step, count in enumerate(counts):
        compared = {}
        with stage(step / len(counts), (step + 1) / len(counts)):
            for mean, detail in zip(means[:count], details, strict=False):
                aligned = mean.aligned(detail, poses, fitter.basis.offsets(found, mean.level))
                others = mean.others(aligned, everyone)
                compared[mean.level] = patch_terms(aligned, others, mean.level, is_local=True)
                if step == len(counts) - 1:
                    mean.add(aligned, everyone, MEMORY ** (len(frames) / BATCH_FRAMES))
            found += share * (fitter.step(compared, found, step >= len(counts) - IN_TIME) - found)
        if is_first:
            found -= found.mean(axis=0)
    return found


def schedule(levels: int) -> list[int]:
    """How many levels, from the coarsest on, each step compares."""
    return [count for count in range(1, levels + 1) for _ in range(ROUNDS)] + [levels]
