"""Scenes kept on the device, and the exact shape of their tubes in turned, zoomed crops."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from math import prod

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from napari_fovea.training.tubes.canvas import Canvas, step, unit
from napari_fovea.training.tubes.geometry import (
    ARC,
    AXIS,
    LIGHT,
    RADIUS,
    START,
    TONE,
    Box,
    SceneMaker,
    build,
)

# In voxels along each axis. A finer tube is drawn this wide and fainter, so it stays connected.
LEAST_RADIUS = 0.6
ANCHORS = 128
FAR = 1000.0


@dataclass(frozen=True)
class Tubes:
    """For each voxel of a batch, the nearest tube. Lengths are in pixels.

    `distance` is from the centreline, and `voxel` the voxel's own length in that direction.
    `arc` runs along the tube, `steepness` is the cosine of its angle to Z, `tone` is a normal
    number for each branch, and `light` is what partial volume and depth leave of its brightness.
    """

    distance: Tensor
    radius: Tensor
    voxel: Tensor
    arc: Tensor
    steepness: Tensor
    tone: Tensor
    light: Tensor

    def only(self, where: Tensor) -> "Tubes":
        return replace(self, distance=torch.where(where, self.distance, FAR))

    def joined(self, other: "Tubes") -> "Tubes":
        """Each voxel with the tube whose wall it lies deeper in, or nearer to."""
        is_own = self.distance - self.radius < other.distance - other.radius
        pairs = ((getattr(self, at.name), getattr(other, at.name)) for at in fields(self))
        return Tubes(*(torch.where(is_own, *pair) for pair in pairs))

    def within(self, radius: Tensor) -> Tensor:
        """The share of each voxel that is no further than `radius` from the centreline."""
        return step((radius - self.distance) / self.voxel)

    @cached_property
    def filled(self) -> Tensor:
        return self.within(self.radius)

    @cached_property
    def centreline(self) -> Tensor:
        return (self.distance < 0.6 * self.voxel).float()

    @cached_property
    def chord(self) -> Tensor:
        """The path of a ray through the tube, as a share of the diameter."""
        return (1 - (self.distance / (self.radius + 0.25)) ** 2).clamp(min=0).sqrt()

    def label(self, margin: Tensor | float = 0.0) -> Tensor:
        """Over a half where a voxel's middle lies in the tube, widened by `margin`."""
        return step(2 * (self.radius + margin - self.distance) / self.voxel)

    def emphasis(self) -> Tensor:
        """Extra weight in the loss. Both sides of a wall get it, which keeps widths unbiased."""
        return self.centreline + self.within(self.radius + 2) * (4 / self.radius).clamp(max=2)


class SceneBank:
    """`count` scenes, made from `recipes` in turn."""

    def __init__(self, recipes: Sequence[SceneMaker], box: Box, count: int, rng: Generator) -> None:
        self.count, self.box = count, box
        self.nearest = torch.empty((count, prod(box)), dtype=torch.int16)
        tables, anchors = [], []
        jobs = [
            partial(build, recipes[index % len(recipes)], box, child)
            for index, child in enumerate(rng.spawn(count))
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for index, (rows, nearest) in enumerate(pool.map(lambda job: job(), jobs)):
                self.nearest[index] = torch.from_numpy(nearest).flatten()
                bulk = rows[:, RADIUS].astype(float) ** 3
                tables.append(rows)
                anchors.append(rows[rng.choice(len(rows), ANCHORS, p=bulk / bulk.sum())])
        self.columns = torch.tensor(np.concatenate(tables).T.copy())
        self.first_rows = torch.tensor(np.cumsum([0, *map(len, tables)]))
        # Segments to centre crops on, chiefly wide ones, which are rare.
        self.anchors = torch.tensor(np.stack(anchors))
        self.sides = torch.tensor(box, dtype=torch.float32)

    def crop(
        self,
        canvas: Canvas,
        zoom: Tensor,
        *,
        calibre: Tensor | float = 1.0,
        warp: Tensor | None = None,
        shown: Tensor | None = None,
    ) -> Tubes:
        """A random view of a random scene for each crop, or of nothing where not `shown`.

        `calibre`, at most 1.3, scales the radii. `warp` is (3, batch, Z, Y, X), in pixels.
        """
        scene = canvas.pick(self.count)
        frame, origin = self._view(canvas, scene, zoom)
        places = canvas.positions(frame / zoom[..., 0], origin).movedim(-1, 0).contiguous()
        if warp is not None:
            moved = slice(1 if canvas.is_flat else 0, 3)
            places[moved] += warp[moved] / zoom

        z, y, x = (
            place.round().long() % side for place, side in zip(places, self.box, strict=True)
        )
        scene = scene.view(-1, 1, 1, 1)
        nearest = self.nearest[scene, (z * self.box[1] + y) * self.box[2] + x]
        found = nearest >= 0 if shown is None else (nearest >= 0) & shown
        rows = (self.first_rows[scene] + nearest.clamp(min=0)).flatten()
        segment = self.columns.index_select(1, rows).view(-1, *nearest.shape)

        sides = self.sides.view(3, 1, 1, 1, 1)
        offset = ((places - segment[START] + sides / 2) % sides - sides / 2) * zoom
        axis = segment[AXIS] * zoom
        true_radius = segment[RADIUS] * zoom * calibre
        radius = true_radius.clamp(min=LEAST_RADIUS)
        flattening = 1 - canvas.sometimes(0.25, 0, 0.4)
        half_height = torch.maximum(radius * flattening, LEAST_RADIUS * canvas.z_step)

        # Distances are taken with Z squeezed until the tube is round again.
        squeeze = radius / half_height
        lost = 1 - squeeze**2
        upward = frame[:, 0].T[..., None, None, None]
        offset_z, axis_z = (offset * upward).sum(0), (axis * upward).sum(0)
        length = (axis * axis).sum(0).sqrt().clamp(min=1e-3)
        along = ((offset * axis).sum(0) - lost * offset_z * axis_z) / (length**2 - lost * axis_z**2)
        along = along.clamp(0, 1)
        above = offset_z - along * axis_z
        squared = (((offset - along * axis) ** 2).sum(0) - lost * above**2).clamp(min=1e-6)
        vertical = ((squeeze * above) ** 2 / squared).clamp(max=1)
        steepness = (axis_z / length).abs()
        return Tubes(
            distance=torch.where(found, squared.sqrt(), FAR),
            radius=radius,
            voxel=(1 + vertical * ((canvas.z_step * squeeze) ** 2 - 1)).sqrt(),
            arc=segment[ARC] * zoom + along * length,
            steepness=steepness,
            tone=segment[TONE],
            light=segment[LIGHT] * (true_radius / radius) * squeeze.clamp(max=1) ** (1 - steepness),
        )

    def _view(self, canvas: Canvas, scene: Tensor, zoom: Tensor) -> tuple[Tensor, Tensor]:
        """Each crop's axes and middle. Some look along a wide vessel, and some square on to it."""
        anchor = self.anchors[scene, canvas.pick(ANCHORS)]
        reach = canvas.shape[1] / 6 / zoom.view(-1, 1)
        origin = torch.where(
            canvas.chance(0.6).view(-1, 1),
            anchor[:, START] + canvas.normal(3) * reach,
            canvas.normal(3) * self.sides,
        )
        if canvas.is_flat:
            z_axis = (self.sides == 1).float().expand(canvas.count, 3)
            return canvas.frame(z_axis), origin * (1 - z_axis)
        course, any_way = unit(anchor[:, AXIS]), canvas.normal(3)
        kind = canvas.uniform(0, 1).view(-1, 1)
        z_axis = torch.where(kind < 0.55, torch.linalg.cross(course, any_way), any_way)
        frame = canvas.frame(torch.where(kind < 0.25, course + 0.1 * any_way, z_axis))
        # A thin stack would miss the vessel that it is meant to show.
        height = ((origin - anchor[:, START]) * frame[:, 0]).sum(1, keepdim=True)
        return frame, origin - 0.6 * height * frame[:, 0]
