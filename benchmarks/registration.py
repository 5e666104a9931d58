"""Xiong, Chen and Li's comparison of matching methods, beside the eigen-templates and `register`.

python benchmarks/registration.py DATA

DATA holds a folder `scenes` of real images, each at least 600 pixels across.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import imageio.v3 as iio
import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from skimage import color, feature, registration

import napari_fovea as fovea
from napari_fovea.core.numerics.transforms import Affine, corners, rotation
from napari_fovea.registration.linear.fourier_mellin import fourier_mellin
from napari_fovea.registration.similarity.frames import Frame, Pair, Pyramid
from napari_fovea.registration.template import eigen_templates

SHAPE = np.array([210, 305])
CENTRE = (SHAPE - 1) / 2
TEMPLATE = (slice(57, 153), slice(104, 200))
TEMPLATE_CENTRE = np.array([104.5, 151.5])
FOUND_WITHIN = 3.0
POSES_A_SCENE = 4
NOISE = 0.03


def view(scene, pose, noise, rng):
    to_scene = Affine.translation((scene.shape - SHAPE) // 2) @ pose.inverse()
    pixels = ndi.affine_transform(scene, to_scene.matrix, output_shape=SHAPE, mode="reflect")
    low, high = np.percentile(pixels, (0.5, 99.5))
    return ((pixels - low) / (high - low) + rng.normal(0, noise, SHAPE)).astype(np.float32)


def plain_ncc(fixed, moving):
    scores = feature.match_template(moving, fixed[TEMPLATE])
    corner = np.unravel_index(scores.argmax(), scores.shape)
    return Affine.translation(np.subtract(corner, [part.start for part in TEMPLATE]))


def low_rank(pixels):
    """The components of the standardised grey matrix that hold 80 % of its variance."""
    mean, deviation = pixels.mean(axis=0), pixels.std(axis=0) + 1e-6
    left, strengths, right = np.linalg.svd((pixels - mean) / deviation, full_matrices=False)
    count = np.searchsorted(np.cumsum(strengths**2) / np.sum(strengths**2), 0.8) + 1
    return (left[:, :count] * strengths[:count]) @ right[:count] * deviation + mean


def literal_pca(fixed, moving):
    return plain_ncc(low_rank(fixed), low_rank(moving))


def fourier_mellin_alone(fixed, moving):
    pair = Pair(*(Pyramid(Frame(pixels, Affine.identity(2))) for pixels in (fixed, moving)))
    ((degrees, scale),) = fourier_mellin(pair, (0.7, 1.4), 1)
    tries = []
    for turn in (degrees, degrees + 180):
        pose = Affine.taking(CENTRE, CENTRE, scale * rotation(turn))
        back = ndi.affine_transform(moving - moving.mean(), pose.matrix, order=1)
        shift, error, _ = registration.phase_cross_correlation(
            back, fixed - fixed.mean(), upsample_factor=10, normalization=None
        )
        tries.append((error, pose @ Affine.translation(shift)))
    return min(tries, key=lambda tried: tried[0])[1]


def eigen(fixed, moving):
    best = fovea.match_template(moving, fixed[TEMPLATE]).matches[0]
    return Affine.taking(TEMPLATE_CENTRE, best.center, best.scale * rotation(best.angle))


def every_component(fixed, moving):
    with patch.object(eigen_templates, "VARIANCE_KEPT", 1.0):
        return eigen(fixed, moving)


METHODS = {
    "plain NCC": plain_ncc,
    "literal PCA, then NCC": literal_pca,
    "Fourier-Mellin": fourier_mellin_alone,
    "NCC at every pose": every_component,
    "eigen-templates": eigen,
    "register": lambda fixed, moving: fovea.register(fixed, moving).transform,
}


def cases(scenes):
    rng, still = np.random.default_rng(0), Affine.identity(2)
    for scene in scenes:
        poses = {"shift only": [Affine.translation([8, 12])]}
        poses["paper's case"] = [
            Affine.taking(CENTRE, CENTRE + np.array([8, 12]), 1.2 * rotation(20))
        ]
        poses["random poses"] = [
            Affine.taking(
                CENTRE,
                CENTRE + rng.uniform(-20, 20, 2),
                1.35 ** rng.uniform(-1, 1) * rotation(rng.uniform(-180, 180)),
            )
            for _ in range(POSES_A_SCENE)
        ]
        for name, truths in poses.items():
            noise = NOISE * (name == "random poses")
            for truth in truths:
                yield name, truth, [view(scene, pose, noise, rng) for pose in (still, truth)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    scenes = [iio.imread(path) for path in sorted((parser.parse_args().data / "scenes").iterdir())]
    scenes = [color.rgb2gray(one[..., :3]) if one.ndim == 3 else one / 1.0 for one in scenes]
    rows = []
    for case, truth, pair in cases(scenes):
        for name, method in METHODS.items():
            start = time.process_time()
            reached = method(*pair).map_points(corners(SHAPE))
            spent = time.process_time() - start
            error = np.linalg.norm(reached - truth.map_points(corners(SHAPE)), axis=1).mean()
            rows.append({"method": name, "case": case, "error": error, "time": spent})
    by_case = pd.DataFrame(rows).groupby(["method", "case"], sort=False)["error"]
    found = by_case.agg(lambda errors: f"{(errors < FOUND_WITHIN).sum()} of {len(errors)}")
    times = pd.DataFrame(rows).groupby("method", sort=False)["time"].median()
    print(
        f"Found within {FOUND_WITHIN:g} px at the corners\n{found.unstack().loc[list(METHODS)]}\n"
    )
    print(f"Median error, px\n{by_case.median().unstack().loc[list(METHODS)].round(3)}\n")
    shares = (times / times["NCC at every pose"]).round(2)
    print(f"CPU time over that of NCC at every pose\n{shares.to_string()}")


if __name__ == "__main__":
    main()
