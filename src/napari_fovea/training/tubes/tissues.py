"""Planes without vessels: nuclei, sheets of cells, tissue, edges and noise, bright or dark."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn import functional

from napari_fovea.training.tubes.bank import SceneBank
from napari_fovea.training.tubes.canvas import Canvas, step
from napari_fovea.training.tubes.imaging import as_given, cell_bodies, counted, specks

SIDE, CELL = 512, 24
# How far each other row of cells is moved along, and how far a cell strays, in cells.
PACKINGS = ((0, 0.8), (0.5, 0.8), (0, 0.45), (0.5, 0.45), (0, 0.2), (0.5, 0.2))


def mosaics(rng: Generator) -> Tensor:
    """Sheets of cells: the distances to a border and to a nucleus, and a number for each cell."""
    rows, columns = np.indices([SIDE // CELL + 1] * 2).reshape(2, -1)
    pixels = np.indices((SIDE, SIDE)).reshape(2, -1).T
    sheets = []
    for stagger, stray in PACKINGS:
        corners = np.column_stack([rows, columns + stagger * (rows % 2)])
        nuclei = (corners + rng.uniform(0, stray, corners.shape)) * CELL
        apart, nearest = cKDTree(nuclei).query(pixels, 2)
        between = np.linalg.norm(nuclei[nearest[:, 0]] - nuclei[nearest[:, 1]], axis=1)
        border = (apart[:, 1] ** 2 - apart[:, 0] ** 2) / (2 * between)
        sheets.append([border, apart[:, 0], rng.normal(size=len(nuclei))[nearest[:, 0]]])
    return torch.tensor(np.array(sheets, np.float32)).view(-1, 3, SIDE, SIDE)


def tissue_without_vessels(canvas: Canvas, cells: SceneBank, sheets: Tensor) -> Tensor:
    """An image for each crop. `sheets` are `mosaics`."""
    broad = canvas.noise(canvas.log_uniform(20, 80))
    middling = canvas.noise(canvas.log_uniform(3, 12))
    fine = canvas.noise(canvas.log_uniform(0.7, 3))
    _, bodies = cell_bodies(canvas, cells, fine[0])
    dark = 1 - bodies.clamp(max=1) * canvas.uniform(0.4, 1)
    bodies = torch.where(canvas.chance(0.3), dark, bodies)

    zoom, angle = canvas.log_uniform(0.2, 3), canvas.sometimes(0.7, 0, 1.6)
    warp = middling[:2] * canvas.sometimes(0.7, 0, 1.2)
    x, y = canvas.x + warp[0], canvas.y + warp[1]
    turned = [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()]
    border, middle, tone = functional.grid_sample(
        sheets[canvas.pick(len(sheets))],
        (torch.stack(turned, -1)[:, 0] / zoom) * (2 / SIDE) + canvas.normal(1, 1, 2) / 3,
        padding_mode="reflection",
        align_corners=False,
    )[:, :, None].unbind(1)
    membrane = torch.exp(-((border / canvas.uniform(0.5, 1.6)) ** 2))
    nucleus = step((canvas.uniform(3.5, 7) - middle) * zoom / 2) * step(border - 1.5)
    sheet = (tone * canvas.uniform(0.1, 0.4)).exp() * (1 + canvas.uniform(-0.8, 1.5) * nucleus)
    sheet = sheet * (1 + membrane * (canvas.sometimes(0.5, 1.3, 3.5) - 0.8))

    # The gaps between packed nuclei form a network, which is bright if the nuclei are dark.
    depth = torch.minimum(canvas.uniform(7, 12.5) - middle, border - canvas.uniform(-1, 1.5))
    grain = tone * canvas.sometimes(0.7, 0, 0.3) + fine[2] * canvas.sometimes(0.7, 0, 0.25)
    packed = step(depth * zoom) * grain.exp()
    packed = torch.where(canvas.chance(0.4), packed, canvas.uniform(1.05, 2) - packed).clamp(min=0)
    bodies = torch.where(canvas.chance(0.5), packed, bodies)

    edge = step((broad[0] + 0.1 * middling[2]) / canvas.log_uniform(0.02, 0.5))
    kind = canvas.uniform(0, 1)
    tissue = (middling[3] * canvas.uniform(0, 0.4)).exp()
    light = torch.where(kind < 0.55, bodies, torch.where(kind < 0.72, sheet, tissue))
    shading = fine[1] * canvas.sometimes(0.7, 0, 0.25) + broad[1] * canvas.sometimes(0.7, 0, 0.4)
    light = light * shading.exp() * (1 - canvas.sometimes(0.3, 0.5, 1) * edge)
    light = canvas.blur(light + specks(canvas, 0.3), canvas.log_uniform(0.4, 2)) * (kind < 0.92)
    image = counted(canvas, light + canvas.log_uniform(0.02, 0.5), canvas.log_uniform(3, 1000))
    return as_given(canvas, image)
