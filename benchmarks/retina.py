"""Retinal benchmarks: `python benchmarks/retina.py DATA [--tables accuracy ...] [--out DIR]`.

DATA holds `retina/test/<set>/<case>/` folders, each with `image.*` and any of `av.png` (arteries
red, veins blue), `disc.png` and `landmarks.json` (`fovea_xy` and `disc_xy`).
"""

import argparse
import json
import time
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from scipy import ndimage as ndi
from skimage.transform import rescale

import napari_fovea as fovea
from napari_fovea.vessels.retina.labels import ARTERY, KINDS, VEIN
from napari_fovea.vessels.retina.measurement.calibres import BRANCHING_COEFFICIENTS, knudtson
from napari_fovea.vessels.retina.phantom import drawn_retina
from napari_fovea.vessels.retina.photograph import classes_of

WORST_SHOWN = 3
RETAKEN_EYES = 5
CALIBRES = ["crae_dd", "crve_dd", "avr"]


def read(case: Path, stem: str) -> np.ndarray:
    return iio.imread(next(case.glob(f"{stem}.*")))


def measured(photograph: np.ndarray, found=None):
    found = found or fovea.segment_retina(photograph)
    parts = {"fovea_mask": found.fovea_mask, "photograph": photograph}
    return fovea.measure_retina(found.mask, found.disc, **parts, measure_flagged=True)


def dice(mask: np.ndarray, truth: np.ndarray) -> float:
    return 2 * (mask & truth).sum() / (mask.sum() + truth.sum())


def figures_of(case: Path, found) -> dict[str, float]:
    mask, disc, figures = np.asarray(found.mask), np.asarray(found.disc), {}
    if (case / "av.png").exists():
        truth, _ = classes_of(fovea.Image(read(case, "av")))
        judged = (mask > 0) & np.isin(truth, list(KINDS))
        figures["artery or vein"] = np.mean(mask[judged] == truth[judged])
        figures |= {f"{KINDS[at]} Dice": dice(mask & at > 0, truth & at > 0) for at in KINDS}
        ours, traced = (fovea.measure_retina(each, disc).summary["avr"] for each in (mask, truth))
        figures["AVR error"] = abs(ours - traced) if ours and traced else np.nan
    if (case / "disc.png").exists():
        outline = np.atleast_3d(read(case, "disc"))[..., :3].mean(axis=-1)
        figures["disc Dice"] = dice(disc, outline > 0.7 * outline.max())
    if (case / "landmarks.json").exists():
        marks = json.loads((case / "landmarks.json").read_text())
        true, disc_at = (np.array(marks[name][::-1]) for name in ("fovea_xy", "disc_xy"))
        miss = np.linalg.norm(true - (found.fovea or np.nan))
        figures["fovea error / disc to fovea"] = miss / np.linalg.norm(true - disc_at)
    return figures


def accuracy(data: Path, out: Path | None) -> None:
    """Means over each set, and how many eyes gave a figure. `out` gets the worst as pictures."""
    for folder in sorted((data / "retina/test").iterdir()):
        rows, pictures = {}, {}
        for case in sorted(folder.iterdir()):
            photograph, start = read(case, "image"), time.process_time()
            found = fovea.segment_retina(photograph)
            result = measured(photograph, found)
            seconds = time.process_time() - start
            grades = {grade: float(result.summary["grade"] == grade) for grade in GRADES}
            rows[case.name] = figures_of(case, found) | grades | {"CPU seconds": seconds}
            pictures[case.name] = np.asarray(result.drawing.picture())
        table = pd.DataFrame.from_dict(rows, orient="index")
        print(f"\n{folder.name}\n{table.agg(['mean', 'min', 'max', 'count']).T.round(3)}")
        first = table.iloc[:, 0] * (-1 if "error" in table.columns[0] else 1)
        for name in first.sort_values(na_position="first").index[:WORST_SHOWN] if out else ():
            iio.imwrite(out / f"{folder.name}-{name}.png", pictures[name])


def phantoms(_data: Path, _out: Path | None) -> None:
    """The worst error of CRAE, CRVE and AVR, in per cent, over five drawn retinas of each size."""
    rows = []
    for side in (500, 1000, 2000):
        for eye in (drawn_retina(side, seed) for seed in range(5)):
            crae, crve = (
                knudtson(eye.widths[at], BRANCHING_COEFFICIENTS[at]) for at in (ARTERY, VEIN)
            )
            for photograph in (None, eye.photograph):
                row = fovea.measure_retina(eye.mask, eye.disc, photograph=photograph).summary
                ratios = np.divide(
                    [row["crae"], row["crve"], row["avr"]], [crae, crve, crae / crve]
                )
                rows.append((side // 6, row["widths_from"], 100 * np.abs(ratios - 1).max()))
    table = pd.DataFrame(rows, columns=["disc, pixels", "widths from", "error"])
    print(table.pivot_table("error", "disc, pixels", "widths from", "max").round(2))


def retakes(data: Path, _out: Path | None) -> None:
    """How far the calibres move, in per cent, when one photograph is altered, and its grade."""
    rng, rows = np.random.default_rng(0), []
    changes = {
        "mirrored": lambda eye: eye[:, ::-1],
        "half the pixels a side": lambda eye: rescale(eye, 0.5, channel_axis=-1),
        "green alone": lambda eye: eye[..., 1],
        "slightly blurred": lambda eye: ndi.gaussian_filter(eye, (2, 2, 0)),
        "out of focus": lambda eye: ndi.gaussian_filter(eye, (8, 8, 0)),
        "hazy": lambda eye: 0.12 * eye + 150 * (eye.max(axis=-1, keepdims=True) > 20),
        "dark": lambda eye: (0.05 * eye + rng.normal(0, 2, eye.shape)).clip(0).round(),
    }
    for case in sorted((data / "retina/test/idrid").iterdir())[:RETAKEN_EYES]:
        eye = read(case, "image").astype(np.float32)
        eye = rescale(eye, 0.4, channel_axis=-1, anti_aliasing=True)
        first = pd.Series(measured(eye).summary)[CALIBRES].astype(float)
        for name, change in changes.items():
            row = pd.Series(measured(change(eye)).summary)
            moved = 100 * abs(row[CALIBRES].astype(float) / first - 1)
            rows.append({"change": name, **moved, "ungradable": row["grade"] == "ungradable"})
    print(pd.DataFrame(rows).groupby("change", sort=False).mean().round(1))


GRADES = "good", "doubtful", "ungradable"
TABLES = {table.__name__: table for table in (accuracy, phantoms, retakes)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables:
        TABLES[name](arguments.data, arguments.out)
