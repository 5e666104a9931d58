"""`python -m napari_fovea.training.vessels KIND OUT FOLDERS...` trains a vessel network."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import cyclopts
import numpy as np
import torch

from napari_fovea.training.loop import Schedule, Trainer
from napari_fovea.training.vessels import export
from napari_fovea.training.vessels.losses import batch_loss
from napari_fovea.training.vessels.microscopy import MicroscopyExamples, VolumeExamples
from napari_fovea.training.vessels.retina import RetinaExamples
from napari_fovea.vessels.segmentation.network import model_path
from napari_fovea.vessels.segmentation.scene import Kind

PACE = Schedule(0, 0.01, 0.003, 0.03, warm_up_steps=50, decay_share=0.7, frozen_norm_share=0.2)


def main(
    kind: Kind,
    out: Path,
    *folders: Path,
    steps: int = 8000,
    seed: int = 0,
    start: Path | None = None,
) -> None:
    """Train a vessel network. The same command resumes a run that was interrupted.

    Parameters
    ----------
    kind
        Which network. That for volumes trains on generated volumes alone.
    out
        The ONNX file to write, which must not exist. The checkpoint is kept beside it.
    folders
        Each has a subfolder a case, holding image.* and truth.*. Every tenth is held aside.
    steps
        Batches of six patches.
    seed
        Of the first weights, what is generated, and the patches.
    start
        A file of this kind to train on from. Without it the weights start at random, or for
        volumes from the shipped microscopy network.
    """
    if out.exists():
        raise SystemExit(f"{out} exists. Choose another name.")
    if kind != "volume" and not (folders and all(any(path.glob("*/image.*")) for path in folders)):
        raise SystemExit("Name folders that have a subfolder a case, with image.* and truth.*.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("napari_fovea").setLevel(logging.INFO)
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(seed)
    if start:
        network = export.from_onnx(start, kind)
    elif kind == "volume":
        network = export.for_volumes(export.from_onnx(model_path("microscopy"), "microscopy"))
    else:
        network = export.untrained(kind)
    network.keep_symmetric()
    draw = (
        VolumeExamples(rng)
        if kind == "volume"
        else (RetinaExamples if kind == "fundus" else MicroscopyExamples)(folders, rng)
    )
    schedule = replace(PACE, steps=steps)
    trainer = Trainer(network, partial(batch_loss, network, draw), schedule, seed)
    trainer.finish(out.with_suffix(".checkpoint"))
    out.write_bytes(export.to_onnx(network))


if __name__ == "__main__":
    cyclopts.run(main)
