"""Vessel benchmarks: `python benchmarks/vessels.py DATA [--tables paper ...] [--out DIR]`.

DATA holds `vessels/test/<set>/<case>/` folders, each with `image.*` and `truth.*`. STARE's also
have the second observer's `truth2.*`.
"""

import argparse
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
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


def read(case: Path, stem: str) -> np.ndarray:
    return iio.imread(next(case.glob(f"{stem}.*")))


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
        for method in ("network", "phase"):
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
    iio.imwrite(path, 255 * (colours[len(mask) // 2] if mask.ndim == 3 else colours).view(np.uint8))


def bias_table(sets: Path, _out: Path | None) -> pd.DataFrame:
    """Measures of our STARE masks against the same measures of each observer's, in percent."""
    measures: dict[str, list[pd.DataFrame]] = {"Fovea": [], "first": [], "second": []}
    for case in sorted((sets / "stare").iterdir()):
        result = fovea.segment_vessels(read(case, "image"))
        masks = result.mask, read(case, "truth"), read(case, "truth2")
        for found, mask in zip(measures.values(), masks, strict=True):
            found.append(fovea.measure_vessels(mask, region=result.field_of_view).summaries)
    tables = {name: pd.concat(found)[MEASURES].astype(float) for name, found in measures.items()}
    rows = {}
    for name, against in (("Fovea", "first"), ("Fovea", "second"), ("second", "first")):
        percent = 100 * (tables[name] / tables[against].to_numpy() - 1)
        rows[f"{name} against {against}"] = {
            measure: f"{column.mean():+.1f} ± {column.std():.1f}"
            for measure, column in percent.items()
        }
    return pd.DataFrame(rows)


TABLES = {"paper": paper_table, "methods": methods_table, "bias": bias_table}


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
