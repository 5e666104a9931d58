"""Vessel benchmarks: `python benchmarks/vessels.py DATA [--tables paper ...] [--out DIR]`.

DATA holds `vessels/test/<set>/<case>/` folders, each with `image.*` and `truth.*`. STARE's also
have the second observer's `truth2.*`.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy import ndimage as ndi
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

import napari_fovea as fovea

# Tan, Cao and Huang's accuracies on STARE.
PAPER_ROWS = {
    "literal, with the field mask": ({"literal": True}, 0.9265),
    "literal, without": ({"literal": True, "mask_field": False}, 0.9036),
    "Fovea's settings, with the field mask": ({}, np.nan),
    "Fovea's settings, without": ({"mask_field": False}, np.nan),
}
MEASURES = ["area_fraction", "total_length", "mean_diameter", "tortuosity", "junctions"]
WORST_SHOWN = 3
METHODS = "network", "phase"
# Two rails, two rungs and a side branch, as ends in a box of 60 x 150 x 150.
LADDER = [
    [(30, 45, -15), (35, 45, 165)],
    [(22, 105, -15), (22, 112, 165)],
    [(31.7, 45, 45), (22, 108, 52)],
    [(33, 45, 105), (22, 110, 112)],
    [(32.5, 45, 75), (45, 5, 82)],
]


def read(case: Path, stem: str) -> np.ndarray:
    return np.asarray(fovea.read(next(case.glob(f"{stem}.*"))))


def agreement(mask: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Over the whole image. Centreline Dice (Shit et al. 2021) rewards thin, unbroken vessels."""
    precision = truth[skeletonize(mask)].mean() if mask.any() else 0
    recall = mask[skeletonize(truth)].mean()
    return {
        "accuracy": np.mean(mask == truth),
        "sensitivity": mask[truth].mean(),
        "Dice": 2 * (mask & truth).sum() / (mask.sum() + truth.sum()),
        "centreline Dice": 2 * precision * recall / max(precision + recall, 1e-12),
    }


def segmented(case: Path, **settings: object) -> np.ndarray:
    return np.asarray(fovea.segment_vessels(read(case, "image"), **settings).mask)


def scores(cases: list[Path], masks: list[np.ndarray]) -> pd.DataFrame:
    pairs = zip(cases, masks, strict=True)
    return pd.DataFrame([agreement(mask, read(case, "truth") > 0) for case, mask in pairs])


def paper_table(sets: Path, _out: Path | None) -> pd.DataFrame:
    """The paper's STARE table, with and without the field mask."""
    cases, rows = sorted((sets / "stare").iterdir()), {}
    for name, (settings, published) in PAPER_ROWS.items():
        masks = [segmented(case, method="phase", **settings) for case in cases]
        rows[name] = {**scores(cases, masks).mean(), "published accuracy": published}
    second = [read(case, "truth2") > 0 for case in cases]
    rows["second observer"] = dict(scores(cases, second).mean())
    rows["no vessels at all"] = dict(scores(cases, [mask & False for mask in second]).mean())
    return pd.DataFrame(rows).T


def methods_table(sets: Path, out: Path | None) -> pd.DataFrame:
    """Both methods on every set."""
    rows = {}
    for folder in sorted(sets.iterdir()):
        cases = sorted(folder.iterdir())
        for method in METHODS:
            masks = [segmented(case, method=method) for case in cases]
            table = scores(cases, masks)
            rows[folder.name, method] = {**table.mean(), "worst Dice": table["Dice"].min()}
            for place in table["Dice"].nsmallest(WORST_SHOWN if out else 0).index:
                path = out / f"{folder.name}-{method}-{cases[place].name}.png"
                save_errors(masks[place], read(cases[place], "truth") > 0, path)
    return pd.DataFrame(rows).T


def save_errors(mask: np.ndarray, truth: np.ndarray, path: Path) -> None:
    """White where both agree, red where only the mask has a vessel, and blue where it misses."""
    colours = np.stack([mask, mask & truth, truth], axis=-1)
    plane = colours[len(mask) // 2] if mask.ndim == 3 else colours
    Image.fromarray(255 * plane.view(np.uint8)).save(path)


def bias_table(sets: Path, _out: Path | None) -> pd.DataFrame:
    """Measures of our STARE masks against the same measures of each observer's, in percent."""
    measures: dict[str, list[pd.DataFrame]] = {"Fovea": [], "first": [], "second": []}
    for case in sorted((sets / "stare").iterdir()):
        result = fovea.segment_vessels(read(case, "image"))
        masks = result.mask, read(case, "truth"), read(case, "truth2")
        for found, mask in zip(measures.values(), masks, strict=True):
            measured = fovea.measure_vessels(
                mask, region=result.field_of_view, measure_flagged=True
            )
            found.append(measured.summaries)
    tables = {name: pd.concat(found)[MEASURES].astype(float) for name, found in measures.items()}
    rows = {}
    for name, against in (("Fovea", "first"), ("Fovea", "second"), ("second", "first")):
        percent = 100 * (tables[name] / tables[against].to_numpy() - 1)
        rows[f"{name} against {against}"] = {
            measure: f"{column.mean():+.1f} ± {column.std():.1f}"
            for measure, column in percent.items()
        }
    return pd.DataFrame(rows)


def rough_table(_sets: Path, _out: Path | None) -> pd.DataFrame:
    """The change in percent when a smooth mask's walls are made rough, as a mean of three seeds."""
    curves, rows = np.concatenate([np.linspace(*ends, 600) for ends in LADDER]), {}
    for step, radius in ((1, 3), (1, 7), (3, 5), (5, 8)):
        spacing, shape = np.array([step, 1, 1]), (60 // step, 150, 150)
        places = np.indices(shape).reshape(3, -1).T * spacing
        distance = KDTree(curves).query(places, distance_upper_bound=3 * radius)[0].reshape(shape)
        smooth = counts_of(distance < radius, spacing)
        for roughness, grain in ((0.25, 3), (0.15, 1), (0.3, 1)):
            noises = (np.random.default_rng(seed).normal(size=shape) for seed in range(3))
            bumps = (ndi.gaussian_filter(noise, grain / spacing) for noise in noises)
            masks = (distance < radius * (1 + roughness * each / each.std()) for each in bumps)
            mean = sum(counts_of(mask, spacing) for mask in masks) / 3
            rows[step, radius, roughness, grain] = 100 * (mean / smooth - 1)
    return pd.DataFrame(rows).T.rename_axis(["Z step", "radius", "roughness", "grain"])


def counts_of(mask: np.ndarray, spacing: np.ndarray) -> pd.Series:
    summaries = fovea.measure_vessels(fovea.Image(mask, "ZYX", tuple(spacing))).summaries
    return summaries.loc[0, ["total_length", "segments", "junctions"]].astype(float)


TABLES = {"paper": paper_table, "methods": methods_table, "bias": bias_table, "rough": rough_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, help="a folder for pictures of the worst results")
    arguments = parser.parse_args()
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables:
        table = TABLES[name](arguments.data / "vessels" / "test", arguments.out)
        print(TABLES[name].__doc__, table.to_string(float_format="%.4f", na_rep=""), "", sep="\n")


if __name__ == "__main__":
    main()
