"""Small images, folders and recipes for the tests of recipes, batches and commands."""

import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from vessel_phantoms import bed, fluorescence

import napari_fovea as fovea
from napari_fovea.recipe.parsing import parse_recipe

MEASURING = "denoise", "segment_vessels", "measure_vessels"


def recipe_of(*steps, **top):
    """A step is an operation's name, or its whole entry."""
    entries = [{"operation": step} if isinstance(step, str) else step for step in steps]
    return parse_recipe({"format": 1, "steps": entries, **top})


def noisy(seed=0, shape=(32, 40)):
    rows, columns = np.indices(shape)
    light = 60 + 50 * np.sin(rows / 2.5) * np.cos(columns / 3)
    return np.random.default_rng(seed).poisson(light).astype(np.uint16)


def vessels(seed=0):
    return fluorescence(bed(128), seed=seed)


def scene(seed=0, side=96):
    smooth = ndi.gaussian_filter(np.random.default_rng(seed).random((side + 16, side + 16)), 1.5)
    return (255 * (smooth - smooth.min()) / np.ptp(smooth)).astype(np.uint8)


def shifted_pair(seed=0):
    whole = scene(seed)
    return whole[8:-8, 8:-8], whole[5:-11, 12:-4]


def folder_of(folder, names, make=noisy):
    for seed, name in enumerate(names):
        fovea.write(make(seed), folder / name)
    return folder


def pixels(path):
    return np.asarray(fovea.read(path))


def table(path):
    return pd.read_csv(path, keep_default_na=False)
