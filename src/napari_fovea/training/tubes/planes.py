"""Planes: generated fluorescence, OCT and X-ray angiograms, projections, and real images.

There are two labels. The first is the true wall, and the second the wider outline that a person
traces, out to the foot of the profile. Real images teach the second, and the first only away from
their outlines.
"""

from math import ceil
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial import cKDTree
from torch import Tensor
from torch.nn import functional

from napari_fovea.core.errors import InputError
from napari_fovea.training.tubes import geometry, volumes
from napari_fovea.training.tubes.bank import SceneBank, Tubes
from napari_fovea.training.tubes.canvas import Canvas, step
from napari_fovea.training.tubes.imaging import (
    TubeBatch,
    as_given,
    cell_bodies,
    counted,
    joined,
    red_cell_gaps,
    specks,
    with_unit_centrelines,
    with_wrong_signs,
)
from napari_fovea.training.tubes.photographs import TracedPlanes

BOX = (1, 640, 640)
PROJECTED_SLICES = 6
# Shares of the crops. A real set that is not named here has OTHER_REAL_SHARE.
FLUORESCENCE_SHARE, OCT_SHARE, X_RAY_SHARE, EMPTY_SHARE, PROJECTION_SHARE = (
    0.28,
    0.03,
    0.2,
    0.08,
    0.03,
)
REAL_SHARES, OTHER_REAL_SHARE = {"vessmap": 0.23, "octa-synthetic": 0.08}, 0.03
WRONG_SIGN_SHARE = 0.08
# Of the fluorescence crops.
WIDE_SHARE = 0.5
MOSAIC_SIDE, MOSAIC_CELL = 512, 24


def _mosaic(rng: Generator) -> Tensor:
    """A sheet of cells: the distances to a border and to a nucleus, and a number for each cell."""
    corners = np.indices([MOSAIC_SIDE // MOSAIC_CELL + 1] * 2).reshape(2, -1).T
    nuclei = (corners + rng.uniform(0, 0.8, corners.shape)) * MOSAIC_CELL
    pixels = np.indices((MOSAIC_SIDE, MOSAIC_SIDE)).reshape(2, -1).T
    apart, nearest = cKDTree(nuclei).query(pixels, 2)
    between = np.linalg.norm(nuclei[nearest[:, 0]] - nuclei[nearest[:, 1]], axis=1)
    border = (apart[:, 1] ** 2 - apart[:, 0] ** 2) / (2 * between)
    layers = np.stack([border, apart[:, 0], rng.normal(size=len(nuclei))[nearest[:, 0]]])
    return torch.tensor(layers.astype(np.float32)).view(1, 3, MOSAIC_SIDE, MOSAIC_SIDE)


def _labelled(canvas: Canvas, image: Tensor, layers: list[Tubes], blur: Tensor) -> TubeBatch:
    """The batch for `image`, whose vessels are the union of `layers`, blurred by `blur`."""
    margin = (0.25 + 0.55 * blur).clamp(max=1.5)
    labels = [torch.cat([tubes.label(), tubes.label(margin)], 1) for tubes in layers]
    emphasis = torch.stack([tubes.emphasis() for tubes in layers]).amax(0)
    weight = (1 + emphasis).expand(-1, 2, -1, -1)
    return TubeBatch(image, torch.stack(labels).amax(0), weight, canvas.z_step.flatten())


def _layer(canvas: Canvas, bank: SceneBank, zoom: Tensor, roughness: float, shown: Tensor) -> Tubes:
    """Vessels whose walls stray by up to `roughness` in the scene's units."""
    wobble = canvas.noise(zoom * canvas.log_uniform(3, 12) * max(1, roughness))
    calibre = canvas.uniform(0.7, 1.05) + wobble[3].clamp(-2, 2) * canvas.uniform(0, 0.12)
    warp = wobble[:3] * zoom * canvas.uniform(0, roughness)
    return bank.crop(canvas, zoom, calibre=calibre, warp=warp, shown=shown)


def _beyond_collimator(canvas: Canvas) -> Tensor:
    """How far each pixel lies behind the blades of a square, turned or round opening, if any."""
    half = canvas.shape[1] / 2
    angle = canvas.sometimes(0.3, 0, 1.6)
    x = canvas.x * angle.cos() + canvas.y * angle.sin()
    y = canvas.y * angle.cos() - canvas.x * angle.sin()
    # Many blades reach only a little way in, and look like a vessel along the border.
    blades = [
        along - half + canvas.log_uniform(3, 0.8 * half) - 1000 * canvas.chance(0.4)
        for along in (x, -x, y, -y)
    ]
    radius = half * canvas.log_uniform(0.9, 4)
    iris = torch.hypot(x + radius - half * canvas.uniform(0.3, 1), y) - radius
    beyond = torch.where(canvas.chance(0.25), iris, torch.stack(blades).amax(0))
    return torch.where(canvas.chance(0.35), beyond, -1000.0)


class PlaneMaker:
    """Makes batches of squares. `data` has a subfolder for each real set.

    A set called `radiographs`, with bright bones and no truth, also lies under generated arteries.
    """

    def __init__(self, scene_count: int, rng: Generator, data: Path, side: int) -> None:
        self.side = side
        mixed = [
            geometry.projected_bed,
            geometry.flat_mesh,
            geometry.projected_bed,
            geometry.arteries,
        ]
        self.vessels = SceneBank(mixed, BOX, 3 * scene_count, rng)
        self.meshes = SceneBank([geometry.dense_mesh], (1, 448, 448), scene_count, rng)
        self.arteries = SceneBank([geometry.arteries], (1, 896, 896), scene_count, rng)
        self.cells = SceneBank([geometry.cells], (1, 384, 384), scene_count, rng)
        self.volumes = volumes.VolumeMaker(scene_count // 5 + 1, rng)
        self.mosaic = _mosaic(rng)
        self.real = [
            (TracedPlanes(folder), REAL_SHARES.get(folder.name, OTHER_REAL_SHARE))
            for folder in sorted(data.glob("*/"))
        ]
        bones = data / "radiographs"
        self.radiographs = TracedPlanes(bones) if bones.is_dir() else None
        if not self.real:
            raise InputError(f"{data} should have a subfolder for each set of real images.")

    def _canvas(self, count: int) -> Canvas:
        return Canvas(count, (1, self.side, self.side))

    def fluorescence(self, count: int) -> TubeBatch:
        """Sections, projections, flat mounts and tube-formation assays."""
        canvas = self._canvas(count)
        zoom = torch.where(canvas.chance(0.17), canvas.uniform(2, 5), canvas.log_uniform(0.55, 2))
        broad = canvas.noise(canvas.log_uniform(20, 80))
        middling = canvas.noise(zoom * canvas.log_uniform(3, 12))
        fine = canvas.noise(zoom.sqrt() * canvas.log_uniform(0.6, 2), canvas.log_uniform(1, 2))
        front = _layer(canvas, self.vessels, zoom, 0.9, canvas.chance(0.97))
        deeper_zoom = (zoom * canvas.uniform(0.6, 1.1)).clamp(min=0.6)
        back = _layer(canvas, self.vessels, deeper_zoom, 0.9, canvas.chance(0.3))
        # Capillaries and a vessel ten times as wide share many a picture.
        is_wide, nearer = canvas.chance(WIDE_SHARE), canvas.log_uniform(2.5, 6)
        trunks = _layer(canvas, self.arteries, nearer, 0.9, is_wide)
        back = back.only(~is_wide).joined(trunks)

        walled, roundness = canvas.sometimes(0.35, 0.2, 0.9), canvas.sometimes(0.5, 0, 0.7)
        texture = middling[0] * canvas.uniform(0, 0.4) + fine[0] * canvas.uniform(0, 0.6) ** 2
        dyes = []
        for tubes in (front, back):
            inner = tubes.radius - (tubes.radius * canvas.uniform(0.1, 0.4)).clamp(min=0.9)
            profile = tubes.filled - walled * tubes.within(inner) * step(inner - 0.5)
            profile = profile * (1 - roundness + roundness * tubes.chord)
            tone = tubes.tone * canvas.uniform(0, 0.5) * (3 * zoom / tubes.radius).clamp(max=1)
            tone = tone + texture + (tubes.radius / zoom).log() * canvas.uniform(-0.2, 0.6)
            dyes.append(profile * tubes.light * tone.exp() * red_cell_gaps(canvas, tubes, 0.2))
        blur = canvas.uniform(0.3, 1.2) * zoom.clamp(min=0.8) ** canvas.uniform(0, 0.8)
        near = canvas.blur(dyes[0], blur)
        far = canvas.blur(dyes[1], blur * canvas.uniform(1, 1.6)) * canvas.uniform(0.25, 1)
        far = far * (1 + is_wide)
        signal = torch.maximum(near, far) + canvas.uniform(0, 1) * torch.minimum(near, far)
        signal = with_unit_centrelines(signal, torch.maximum(front.centreline, back.centreline))

        glow = canvas.log_uniform(0.02, 1.5)
        mottle = middling[1] * canvas.uniform(0, 0.2) + fine[1] * canvas.uniform(0, 0.15)
        beyond = step((broad[0] + 0.05 * middling[2] - 0.7) / canvas.log_uniform(0.02, 1))
        inside, bodies = cell_bodies(canvas, self.cells, fine[2])
        tissue = (glow + canvas.sometimes(0.2, 0, 1) * beyond) * mottle.exp()
        tissue = tissue * (1 - canvas.sometimes(0.2, 0.2, 0.7) * inside) + specks(canvas, 0.6)
        bodies = bodies * canvas.chance(0.3) * canvas.log_uniform(0.1, 2) * step(3 * broad[1])
        haze = canvas.blur(signal, zoom * canvas.log_uniform(3, 14)) * canvas.sometimes(0.6, 0, 1.2)
        light = signal + haze + canvas.blur(tissue + bodies * (1 - front.filled), blur)
        light = light * (broad[2] * canvas.uniform(0, 0.5)).exp()
        photons = canvas.log_uniform(4, 500) * (1 + 2 * glow) / zoom.clamp(min=1) ** 0.7
        image = as_given(canvas, counted(canvas, light, photons))
        return _labelled(canvas, image, [front, back], blur)

    def oct_angiography(self, count: int) -> TubeBatch:
        """Speckled, dense capillaries under bright arterioles, round an avascular zone."""
        canvas = self._canvas(count)
        broad = canvas.noise(canvas.log_uniform(20, 60))
        zoom = canvas.log_uniform(0.38, 1.1)
        mesh = _layer(canvas, self.meshes, zoom, 1, canvas.chance(1))
        large = _layer(
            canvas, self.arteries, zoom * canvas.uniform(0.7, 1.1), 1, canvas.chance(0.85)
        )
        perfused = step(8 * (canvas.uniform(0.7, 3) - broad[0]))
        mesh = mesh.only(perfused > 0.5)
        tone = (mesh.tone * canvas.uniform(0.1, 0.35)).exp() * red_cell_gaps(canvas, mesh, 0.4)
        capillaries = mesh.filled * tone
        flow = torch.maximum(capillaries, large.filled * canvas.uniform(1.2, 3))
        blur = canvas.uniform(0.4, 1.0)
        grain = canvas.uniform(0.3, 0.9)
        floor = canvas.uniform(0.05, 0.35) * (0.5 + 0.5 * perfused)
        floor = floor * (canvas.grain(grain) * canvas.uniform(0.2, 0.6)).exp()
        flow = canvas.blur(flow, blur)
        speckle = canvas.grain(grain) * canvas.uniform(0.1, 0.5) / flow.clamp(min=1) ** 1.5
        # An eye that moves leaves bright lines.
        twitches = (canvas.normal(1, self.side, 1) > 2.3) * canvas.sometimes(0.3, 0.1, 0.7)
        image = flow * speckle.exp() + floor + twitches * (0.4 * canvas.normal()).exp()
        image = as_given(canvas, image * (broad[1] * canvas.uniform(0, 0.3)).exp())
        return _labelled(canvas, image, [mesh, large], blur)

    def x_ray(self, count: int) -> TubeBatch:
        """Attenuation: translucent vessels that add up, over ribs, spine and soft edges."""
        canvas = self._canvas(count)
        zoom = canvas.log_uniform(0.6, 2)
        size = canvas.log_uniform(30, 90)
        broad = canvas.noise(size, canvas.log_uniform(1, 3))
        fold = canvas.log_uniform(6, 20)
        middling = canvas.noise(fold, canvas.log_uniform(1, 3))
        layers = [
            _layer(canvas, self.arteries, zoom, 2.5, canvas.chance(0.92)),
            _layer(canvas, self.arteries, zoom * canvas.uniform(0.6, 1), 2.5, canvas.chance(0.6)),
        ]
        fine = canvas.noise(canvas.log_uniform(1.8, 5), canvas.log_uniform(1, 2.5))
        power, filling = canvas.uniform(0.3, 0.9), (middling[0] * canvas.uniform(0, 0.25)).exp()
        front, back = (
            tubes.filled * (0.2 + tubes.chord) * (tubes.radius / zoom / 2) ** power * tubes.light
            for tubes in layers
        )
        blur = canvas.uniform(0.5, 1.4) * zoom.sqrt()
        signal = canvas.blur((front + back * canvas.uniform(0.4, 1)) * filling, blur)
        signal = signal * canvas.log_uniform(0.45, 1)

        pitch = canvas.uniform(70, 150)
        across = (canvas.ramp() + 12 * broad[0] + 0.7 * middling[1]) % pitch - pitch / 2
        depth = pitch * canvas.uniform(0.17, 0.3) - across.abs()
        cortex = canvas.uniform(0, 0.6) * torch.exp(-((depth / 4) ** 2))
        ribs = step(depth / canvas.uniform(2, 10)) * (1 + cortex) * canvas.sometimes(0.6, 0.1, 0.9)
        edge = 1.5 * size * (broad[1:3] - canvas.uniform(0, 1.2))
        organs = step(edge[0] / canvas.log_uniform(2, 30)) * canvas.sometimes(0.7, -2.5, 2.5)
        skull = step(edge[1] / 2) * torch.exp(-edge[1].clamp(min=0) / canvas.uniform(8, 40))
        clutter = middling[2] * canvas.uniform(0.03, 0.25) + broad[3] * canvas.uniform(0, 0.9)
        clutter = clutter + fine[0] * canvas.uniform(0, 0.1)
        # The outlines of vertebrae: sharp on one side, and fading on the other.
        rim = 1.5 * fold * (middling[3] - 0.8)
        outlines = step(rim / canvas.uniform(1.5, 5)) * torch.exp(
            -rim.abs() / canvas.uniform(3, 12)
        )
        clutter = clutter + outlines * canvas.sometimes(0.5, 0.1, 0.5) * step(broad[0])
        anatomy = ribs + organs + skull * canvas.sometimes(0.35, -1.2, 1.2) + clutter
        if self.radiographs:
            real = self.radiographs.crop(canvas, canvas.log_uniform(0.7, 2))[0]
            anatomy = torch.where(canvas.chance(0.6), real * canvas.uniform(2, 7), anatomy)
        # Subtraction leaves little of it.
        anatomy = anatomy * torch.where(canvas.chance(0.18), 0.15, 1.0)
        noise = canvas.grain(canvas.uniform(0.3, 1.2)) * canvas.log_uniform(0.03, 0.22)
        beyond = _beyond_collimator(canvas)
        frame = canvas.uniform(0, 50)
        shaded = step(beyond / canvas.log_uniform(1, 14))
        image = (signal + anatomy) * (1 - shaded * canvas.uniform(0, 1)) + noise
        image = image + shaded * canvas.log_uniform(0.5, 10)
        # Detectors' software takes away the broad shading, which leaves halos.
        broadly = canvas.blur(image, canvas.uniform(10, 30))
        image = image - canvas.sometimes(0.5, 0.2, 0.8) * broadly
        image = image + canvas.sometimes(0.4, 0, 1) * (image - canvas.blur(image, 3 * blur))
        absorption = canvas.uniform(0.01, 0.25)
        image = -torch.expm1(-absorption * image) / absorption
        # Some pictures have a blank frame round them.
        shutter = (beyond > frame) & canvas.chance(0.5)
        image = as_given(
            canvas, torch.where(shutter, canvas.uniform(-2, 4), image), spoil=0.4, dimmest=0.2
        )
        batch = _labelled(canvas, image, [tubes.only(~shutter) for tubes in layers], blur)
        # Behind a blade, a vessel may or may not show.
        return batch._replace(weight=batch.weight * (1 - shaded * batch.label))

    def empty(self, count: int) -> TubeBatch:
        """No vessels: nuclei, sheets of cells, tissue, edges and noise, bright or dark."""
        canvas = self._canvas(count)
        broad = canvas.noise(canvas.log_uniform(20, 80))
        middling = canvas.noise(canvas.log_uniform(3, 12))
        fine = canvas.noise(canvas.log_uniform(0.7, 3))
        _, bodies = cell_bodies(canvas, self.cells, fine[0])
        dark = 1 - bodies.clamp(max=1) * canvas.uniform(0.4, 1)
        bodies = torch.where(canvas.chance(0.3), dark, bodies)

        zoom = canvas.log_uniform(0.6, 3)
        places = torch.stack([canvas.x + middling[0], canvas.y + middling[1]], -1)[:, 0] / zoom
        border, middle, tone = functional.grid_sample(
            self.mosaic.expand(count, -1, -1, -1),
            places * (2 / MOSAIC_SIDE) + canvas.normal(1, 1, 2) / 3,
            padding_mode="reflection",
            align_corners=False,
        )[:, :, None].unbind(1)
        membrane = torch.exp(-((border / canvas.uniform(0.5, 1.6)) ** 2))
        nucleus = step((canvas.uniform(3.5, 7) - middle) * zoom / 2) * step(border - 1.5)
        sheet = (tone * canvas.uniform(0.1, 0.4)).exp() * (1 + canvas.uniform(-0.8, 1.5) * nucleus)
        sheet = sheet * (1 + membrane * (canvas.sometimes(0.5, 1.3, 3.5) - 0.8))

        # The gaps between packed nuclei form a network, which is bright if the nuclei are dark.
        packed = step(
            torch.minimum(canvas.uniform(7, 13) - middle, border - canvas.uniform(0.3, 2)) * zoom
        )
        packed = packed * (tone * canvas.uniform(0, 0.3) + fine[2] * canvas.uniform(0, 0.2)).exp()
        packed = torch.where(canvas.chance(0.5), packed, (1.6 - packed).clamp(min=0))
        bodies = torch.where(canvas.chance(0.3), packed, bodies)

        edge = step((broad[0] + 0.1 * middling[2]) / canvas.log_uniform(0.02, 0.5))
        kind = canvas.uniform(0, 1)
        tissue = (middling[3] * canvas.uniform(0, 0.4)).exp()
        light = torch.where(kind < 0.45, bodies, torch.where(kind < 0.7, sheet, tissue))
        light = (
            light * (fine[1] * canvas.uniform(0, 0.25) + broad[1] * canvas.uniform(0, 0.4)).exp()
        )
        light = light * (1 - canvas.sometimes(0.4, 0.5, 1) * edge) + specks(canvas, 0.3)
        light = canvas.blur(light, canvas.log_uniform(0.4, 2)) * (kind < 0.9)
        image = counted(canvas, light + canvas.log_uniform(0.02, 0.5), canvas.log_uniform(3, 1000))
        nothing = torch.zeros_like(image).expand(-1, 2, -1, -1)
        return TubeBatch(as_given(canvas, image), nothing, nothing + 1, canvas.z_step.flatten())

    def projection(self, count: int) -> TubeBatch:
        """Maximum projections of generated stacks."""
        canvas = Canvas(count, (PROJECTED_SLICES, self.side, self.side))
        canvas.z_step = canvas.uniform(2.5, 6)
        banks = self.volumes.microvessels, self.volumes.cells
        stack, tubes, _ = volumes.microscopy(canvas, *banks, membranes=0)
        image = as_given(self._canvas(count), stack.amax(1, keepdim=True))
        label = torch.stack([tubes.label(), tubes.label(0.7)], 1).amax(2)
        # From above, a wide vessel that dives cannot be told from a cell.
        diving = tubes.within(tubes.radius + 2) * ((tubes.steepness > 0.75) & (tubes.radius > 3))
        weight = (1 + tubes.emphasis().amax(1, keepdim=True)) * (1 - diving.amax(1, keepdim=True))
        weight = weight.expand(-1, 2, -1, -1)
        return TubeBatch(image, label, weight, canvas.z_step.flatten())

    def photographs(self, total: int) -> TubeBatch:
        """Each real set's share of `total` crops, changed a little."""
        crops = []
        for photographs, share in self.real:
            canvas = self._canvas(ceil(share * total))
            crops.append(photographs.crop(canvas, canvas.log_uniform(0.65, 1.7)))
        image, vessel, emphasis = torch.cat(crops, 1)
        canvas = self._canvas(len(image))
        broad = canvas.noise(canvas.log_uniform(20, 80))
        image = canvas.blur(image + 0.3 * specks(canvas, 0.15), canvas.sometimes(0.2, 0.4, 1))
        image = image * (broad[0] * canvas.sometimes(0.6, 0, 0.4)).exp()
        image = image + broad[1] * canvas.sometimes(0.4, 0, 0.06)
        image = image + canvas.normal() * canvas.sometimes(0.4, 0, 0.06)
        weight = (1 + emphasis).expand(-1, 2, -1, -1)
        image = as_given(canvas, image, spoil=0.6)
        return TubeBatch(image, vessel.expand(-1, 2, -1, -1), weight, canvas.z_step.flatten())

    def batch(self, count: int) -> TubeBatch:
        """About `count` crops, of every kind in its share."""
        parts = [
            self.fluorescence(ceil(FLUORESCENCE_SHARE * count)),
            self.oct_angiography(ceil(OCT_SHARE * count)),
            self.x_ray(ceil(X_RAY_SHARE * count)),
            self.empty(ceil(EMPTY_SHARE * count)),
            self.projection(ceil(PROJECTION_SHARE * count)),
            self.photographs(count),
        ]
        return with_wrong_signs(joined(parts), WRONG_SIGN_SHARE)
