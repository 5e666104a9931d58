"""Table 1 of Guo, Li and Chai 2010: `python benchmarks/fusion_paper.py DATA [--out DIR]`.

DATA holds the paper's two pairs, each as `a.*` and `b.*`, in the folders that `PAIRS` names.
"""

import argparse
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import napari_fovea as fovea

PAIRS = {"Medical": "fusion/modal/classic/med256", "Disk": "fusion/focus/classic/disk"}
METHODS = "dwt", "lswt", "lswt-pcnn", "pcnn"
PUBLISHED = {
    ("Medical", "qabf"): (0.5524, 0.6918, 0.6929, 0.7423),
    ("Medical", "mi"): (1.8821, 2.5850, 2.5441, 4.2346),
    ("Disk", "qabf"): (0.5804, 0.5955, 0.5977, 0.6402),
    ("Disk", "mi"): (5.3295, 5.5297, 5.5384, 5.9804),
}
LARGEST_DIFFERENCE_SHOWN = 40


def read_case(folder: Path) -> list[np.ndarray]:
    return [iio.imread(path) for path in sorted(folder.iterdir())]


def draw(fusions: dict[str, np.ndarray], sources: list[np.ndarray], path: Path) -> None:
    """Each fusion over its difference from each source, which is flat where it copies that one."""
    figure = Figure((4 * len(fusions), 10), layout="constrained")
    for column, (method, fused) in zip(
        figure.subplots(3, len(fusions)).T, fusions.items(), strict=True
    ):
        column[0].imshow(fused, "gray", vmin=0, vmax=255)
        column[0].set(title=method, xticks=[], yticks=[])
        for axes, name, source in zip(column[1:], "ab", sources, strict=True):
            reach = LARGEST_DIFFERENCE_SHOWN
            axes.imshow(fused.astype(int) - source, "gray", vmin=-reach, vmax=reach)
            axes.set(title=f"{method} − {name}", xticks=[], yticks=[])
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="a folder for the fused-minus-source pictures")
    arguments, rows = parser.parse_args(), {}
    for pair, folder in PAIRS.items():
        sources = read_case(arguments.data / folder)
        fusions = {method: np.asarray(fovea.fuse(sources, method).image) for method in METHODS}
        reports = [fovea.fusion_quality(fused, sources) for fused in fusions.values()]
        for measure in ("qabf", "mi"):
            rows[pair, measure, "Fovea"] = [report[measure] for report in reports]
            rows[pair, measure, "paper"] = PUBLISHED[pair, measure]
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            draw(fusions, sources, arguments.out / f"{pair.lower()}.png")
    print(pd.DataFrame(rows, METHODS).T.to_string(float_format="%.4f"))


if __name__ == "__main__":
    main()
