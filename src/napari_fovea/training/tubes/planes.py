"""Planes: generated fluorescence, OCT and X-ray angiograms, projections, and real images.

Generated vessels are labelled to their true wall, and real ones as people have traced them.
"""

from math import ceil
from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor

from napari_fovea.core.errors import InputError
from napari_fovea.training.tubes import geometry, volumes
from napari_fovea.training.tubes.bank import SceneBank, Tubes
from napari_fovea.training.tubes.canvas import Canvas, Shape, step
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
from napari_fovea.training.tubes.tissues import mosaics, tissue_without_vessels

BOX = (1, 640, 640)
PROJECTED_SLICES = 6
# Shares of the crops. A real set that is not named here has OTHER_REAL_SHARE.
FLUORESCENCE_SHARE, OCT_SHARE, X_RAY_SHARE = 0.32, 0.03, 0.2
EMPTY_SHARE, PROJECTION_SHARE = 0.1, 0.04
REAL_SHARES, OTHER_REAL_SHARE = {"vessmap": 0.16, "octa-synthetic": 0.06}, 0.03
WRONG_SIGN_SHARE = 0.08
# Of the fluorescence crops.
WIDE_SHARE, SHADED_SHARE = 0.4, 0.25
# Of those, a share is as plain as a drawing or a microfluidic chip: evenly filled, with no debris.
PLAIN_SHARE = 0.22
# A darker lumen in a wide vessel cannot be told from the tissue between two fine ones.
WIDE_RADIUS, MOST_WIDE_HOLLOWNESS = 8, 0.5


def _labelled(canvas: Canvas, image: Tensor, layers: list[Tubes]) -> TubeBatch:
    """The batch for `image`, whose vessels are the union of `layers`."""
    label = torch.stack([tubes.label() for tubes in layers]).amax(0)
    emphasis = torch.stack([tubes.emphasis() for tubes in layers]).amax(0)
    return TubeBatch(image, label, 1 + emphasis, canvas.z_step.flatten())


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

    def __init__(self, scene_count: int, rng: Generator, data: Path) -> None:
        mixed = [
            geometry.projected_bed,
            geometry.flat_mesh,
            geometry.arteries,
            geometry.projected_bed,
            geometry.flat_mesh,
            geometry.bundles,
        ]
        self.vessels = SceneBank(mixed, BOX, 3 * scene_count, rng)
        self.meshes = SceneBank([geometry.dense_mesh], (1, 448, 448), scene_count, rng)
        self.arteries = SceneBank([geometry.arteries], (1, 896, 896), scene_count, rng)
        self.cells = SceneBank([geometry.cells], (1, 384, 384), scene_count, rng)
        self.volumes = volumes.VolumeMaker(scene_count // 5 + 1, rng)
        self.mosaics = mosaics(rng)
        self.real = [
            (TracedPlanes(folder), REAL_SHARES.get(folder.name, OTHER_REAL_SHARE))
            for folder in sorted(data.glob("*/"))
        ]
        bones = data / "radiographs"
        self.radiographs = TracedPlanes(bones) if bones.is_dir() else None
        if not self.real:
            raise InputError(f"{data} should have a subfolder for each set of real images.")

    def fluorescence(self, canvas: Canvas) -> TubeBatch:
        """Sections, projections, flat mounts and tube-formation assays."""
        zoom = torch.where(canvas.chance(0.17), canvas.uniform(2, 5), canvas.log_uniform(0.55, 2))
        is_lifelike = ~canvas.chance(PLAIN_SHARE)
        broad = canvas.noise(canvas.log_uniform(20, 80)) * is_lifelike
        middling = canvas.noise(zoom * canvas.log_uniform(3, 12)) * is_lifelike
        fine = canvas.noise(zoom.sqrt() * canvas.log_uniform(0.6, 2), canvas.log_uniform(1, 2))
        fine = fine * is_lifelike
        front = _layer(canvas, self.vessels, zoom, 0.9, canvas.chance(0.97))
        deeper_zoom = (zoom * canvas.uniform(0.6, 1.1)).clamp(min=0.6)
        back = _layer(canvas, self.vessels, deeper_zoom, 0.9, canvas.chance(0.3))
        # Capillaries and a vessel ten times as wide share many a picture.
        # A small crop has narrower trunks, so that both of their walls show.
        is_wide = canvas.chance(WIDE_SHARE)
        nearer = canvas.log_uniform(0.007, 0.021) * canvas.shape[1]
        trunks = _layer(canvas, self.arteries, nearer, 0.9, is_wide)
        back = back.only(~is_wide).joined(trunks)

        walled, roundness = canvas.sometimes(0.35, 0.2, 0.9), canvas.sometimes(0.5, 0, 0.7)
        texture = middling[0] * canvas.uniform(0, 0.4) + fine[0] * canvas.uniform(0, 0.6) ** 2
        dyes = []
        for tubes in (front, back):
            inner = tubes.radius - (tubes.radius * canvas.uniform(0.1, 0.4)).clamp(min=0.9)
            is_narrow = tubes.radius < WIDE_RADIUS
            hollowness = torch.where(is_narrow, walled, walled * MOST_WIDE_HOLLOWNESS) * is_lifelike
            profile = tubes.filled - hollowness * tubes.within(inner) * step(inner - 0.5)
            profile = profile * (1 - roundness + roundness * tubes.chord)
            tone = tubes.tone * canvas.uniform(0, 0.5) * (3 * zoom / tubes.radius).clamp(max=1)
            tone = tone + texture + (tubes.radius / zoom).log() * canvas.uniform(-0.2, 0.6)
            shade = tone.exp() * red_cell_gaps(canvas, tubes, 0.2)
            dyes.append(profile * tubes.light * torch.where(is_lifelike, shade, 1))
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
        clutter = haze + canvas.blur(tissue + bodies * (1 - front.filled), blur)
        light = signal + torch.where(is_lifelike, clutter, glow)
        light = light * (broad[2] * canvas.uniform(0, 0.5)).exp()
        photons = canvas.log_uniform(4, 500) * (1 + 2 * glow) / zoom.clamp(min=1) ** 0.7
        image = counted(canvas, light, photons)
        # In transmitted light, uneven lighting far outweighs the vessels.
        hill = canvas.noise(canvas.log_uniform(50, 300))[0] * canvas.log_uniform(0.3, 4)
        image = image + hill * canvas.chance(SHADED_SHARE)
        return _labelled(canvas, as_given(canvas, image), [front, back])

    def oct_angiography(self, canvas: Canvas) -> TubeBatch:
        """Speckled, dense capillaries under bright arterioles, round an avascular zone."""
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
        twitches = (canvas.normal(1, canvas.shape[1], 1) > 2.3) * canvas.sometimes(0.3, 0.1, 0.7)
        image = flow * speckle.exp() + floor + twitches * (0.4 * canvas.normal()).exp()
        image = as_given(canvas, image * (broad[1] * canvas.uniform(0, 0.3)).exp())
        return _labelled(canvas, image, [mesh, large])

    def x_ray(self, canvas: Canvas) -> TubeBatch:
        """Attenuation: translucent vessels that add up, over ribs, spine and soft edges."""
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
        batch = _labelled(canvas, image, [tubes.only(~shutter) for tubes in layers])
        # Behind a blade, a vessel may or may not show.
        return batch._replace(weight=batch.weight * (1 - shaded * batch.label))

    def empty(self, canvas: Canvas) -> TubeBatch:
        image = tissue_without_vessels(canvas, self.cells, self.mosaics)
        nothing = torch.zeros_like(image)
        return TubeBatch(image, nothing, nothing + 1, canvas.z_step.flatten())

    def projection(self, flat: Canvas) -> TubeBatch:
        """Maximum projections of generated stacks."""
        canvas = Canvas(flat.count, (PROJECTED_SLICES, *flat.shape[1:]))
        canvas.z_step = canvas.uniform(2.5, 6)
        banks = self.volumes.microvessels, self.volumes.cells
        stack, tubes, _ = volumes.microscopy(canvas, *banks, membranes=0)
        image = as_given(flat, stack.amax(1, keepdim=True))
        label = tubes.label().amax(1, keepdim=True)
        # From above, a wide vessel that dives cannot be told from a cell.
        diving = tubes.within(tubes.radius + 2) * ((tubes.steepness > 0.75) & (tubes.radius > 3))
        weight = (1 + tubes.emphasis().amax(1, keepdim=True)) * (1 - diving.amax(1, keepdim=True))
        return TubeBatch(image, label, weight, canvas.z_step.flatten())

    def photographs(self, total: int, shape: Shape) -> TubeBatch:
        """Each real set's share of `total` crops, changed a little."""
        crops = []
        for photographs, share in self.real:
            canvas = Canvas(ceil(share * total), shape)
            # Segment Vessels tries several scales, and must find nothing at any of them.
            zooms = (0.65, 1.7) if photographs.has_vessels else (0.35, 3)
            crops.append(photographs.crop(canvas, canvas.log_uniform(*zooms)))
        image, vessel, emphasis = torch.cat(crops, 1)
        canvas = Canvas(len(image), shape)
        broad = canvas.noise(canvas.log_uniform(20, 80))
        image = canvas.blur(image + 0.3 * specks(canvas, 0.15), canvas.sometimes(0.2, 0.4, 1))
        image = image * (broad[0] * canvas.sometimes(0.6, 0, 0.4)).exp()
        image = image + broad[1] * canvas.sometimes(0.4, 0, 0.06)
        image = image + canvas.normal() * canvas.sometimes(0.4, 0, 0.06)
        image = as_given(canvas, image, spoil=0.6)
        return TubeBatch(image, vessel, 1 + emphasis, canvas.z_step.flatten())

    def batch(self, count: int, shape: Shape) -> TubeBatch:
        """About `count` crops, of every kind in its share."""
        shares = {
            self.fluorescence: FLUORESCENCE_SHARE,
            self.oct_angiography: OCT_SHARE,
            self.x_ray: X_RAY_SHARE,
            self.empty: EMPTY_SHARE,
            self.projection: PROJECTION_SHARE,
        }
        parts = [make(Canvas(ceil(share * count), shape)) for make, share in shares.items()]
        return with_wrong_signs(joined([*parts, self.photographs(count, shape)]), WRONG_SIGN_SHARE)
