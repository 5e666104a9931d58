"""Fuse against enfuse: `python benchmarks/fusion_sets.py DATA [--tables pairs ...] [--out DIR]`.

DATA holds pairs in `fusion/{focus,modal}/<set>/<case>/` and stacks in `fusion/stacks/<name>/`.
Needs the peers that `make bench` installs. Linux and macOS only.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
import tifffile
from fusion_paper import read_case
from scipy import ndimage as ndi
from skimage import data, transform
from speed_peers import enfuse
from streaming import BYTES_A_COUNT, FOVEA

import napari_fovea as fovea

SIDE = 1024
SLICES = 20, 200


def by_enfuse(images: list[np.ndarray]) -> np.ndarray:
    """Grey images go in as RGB, since enfuse takes no mix of the two."""
    colours = [np.dstack([image] * 3) if image.ndim == 2 else image[..., :3] for image in images]
    with tempfile.TemporaryDirectory() as folder:
        enfuse(colours, Path(folder))()
        return tifffile.imread(Path(folder, "out.tif"))[..., :3]


def pairs_table(root: Path, _out: Path | None) -> pd.DataFrame:
    """Means over each set. `auto right` counts the pairs that got the method for their kind."""
    rows = {}
    for kind, meant in (("focus", "focus"), ("modal", "variational")):
        for folder in sorted((root / kind).iterdir()):
            scores = []
            for sources in map(read_case, sorted(folder.iterdir())):
                default = fovea.fuse(sources)
                fusions = default.image, fovea.fuse(sources, "pcnn").image, by_enfuse(sources)
                score = {"pairs": 1, "auto right": default.method == meant}
                for name, fused in zip(("auto", "pcnn", "enfuse"), fusions, strict=True):
                    report = fovea.fusion_quality(fused, sources)
                    score |= {f"{name} {key}": report[key] for key in ("qabf", "survival")}
                scores.append(score)
            frame = pd.DataFrame(scores)
            rows[kind, folder.name] = {**frame.mean(), **frame[["pairs", "auto right"]].sum()}
    return pd.DataFrame(rows).T


def stacks_table(root: Path, out: Path | None) -> pd.DataFrame:
    """Real stacks. No figure sees halos: compare the pictures, Fovea's left of enfuse's."""
    rows = {}
    for folder in sorted((root / "stacks").iterdir()):
        slices = read_case(folder)
        result = fovea.fuse(slices)
        rows[folder.name] = {
            "slices": len(slices),
            "shape": slices[0].shape,
            "aligned": result.aligned,
        }
        if out:
            iio.imwrite(out / f"{folder.name}.png", np.hstack([result.image, by_enfuse(slices)]))
    return pd.DataFrame(rows).T


def memory_table(_root: Path, _out: Path | None) -> pd.DataFrame:
    """Peak memory of `fovea fuse` on simulated 16-bit stacks of 1024 x 1024, in MB."""
    scene = 4000 * transform.resize(data.gravel(), (SIDE, SIDE))
    sharp, soft = scene.astype(np.uint16), ndi.gaussian_filter(scene, 4).astype(np.uint16)
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for slices in (2, *SLICES):  # The first compiles the kernels.
            stack, band = Path(folder, f"{slices}.tif"), np.arange(SIDE) * slices // SIDE
            planes = (np.where(band == place, sharp, soft) for place in range(slices))
            shape = slices, SIDE, SIDE
            tifffile.imwrite(stack, planes, shape=shape, dtype=np.uint16, metadata={"axes": "ZYX"})
            process = subprocess.Popen(
                [*FOVEA, "fuse", stack, "--out", stack.with_suffix(".ome.tif")]
            )
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("fovea fuse failed.")
            rows[slices] = {"file": stack.stat().st_size, "peak": usage.ru_maxrss * BYTES_A_COUNT}
    return pd.DataFrame(rows)[list(SLICES)] // 10**6


TABLES = {"memory": memory_table, "pairs": pairs_table, "stacks": stacks_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--out", type=Path, help="a folder for the stacks' full-size pictures")
    arguments = parser.parse_args()
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.tables:
        table = TABLES[name](arguments.data / "fusion", arguments.out)
        print(TABLES[name].__doc__, table.to_string(float_format="%.3f"), "", sep="\n")


if __name__ == "__main__":
    main()
