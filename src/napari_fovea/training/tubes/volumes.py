"""Generated volumes: fluorescence microscopy, and CT and MR angiography."""

import torch
from numpy.random import Generator
from torch import Tensor

from napari_fovea.training.tubes import geometry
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

BOX = (192, 192, 192)
# Of the crops.
ANGIOGRAPHY_SHARE = 0.33
# Inverted, a scan's clefts and ventricles are bright, and must not pass for vessels.
INVERTED_STACKS, INVERTED_SCANS = 0.05, 0.2
# In a crop wider than this, vessels over 100 pixels wide lie among the capillaries.
ROOM_FOR_TRUNKS = 180
UPRIGHT_SHARE = 0.45
LARGEST_Z_STEP = 6.0


def _outline(canvas: Canvas, tubes: Tubes, across: Tensor, axial: Tensor) -> Tensor:
    """What a person would trace: out to the foot of each vessel's blurred profile."""
    seen = canvas.blur(tubes.filled, 1.2 * across, 1.2 * axial)
    return torch.maximum(
        tubes.label((0.25 + 0.55 * across).clamp(max=1.5)), step(8 * (seen - 0.22))
    )


def _upright(canvas: Canvas) -> Tubes:
    """A vessel along Z, as those that dive into the cortex. It is a cell in each slice."""
    reach, lean = canvas.shape[1] / 2.5, canvas.sometimes(0.6, 0, 0.25)

    def wave(most: float) -> Tensor:
        phase = canvas.z / canvas.log_uniform(4, 25) + canvas.uniform(0, 7)
        return phase.sin() * canvas.sometimes(0.7, 0, most)

    y, x = (
        axis - canvas.uniform(-reach, reach) - canvas.z * lean * canvas.uniform(-1, 1) + wave(3)
        for axis in (canvas.y, canvas.x)
    )
    ones = torch.ones(canvas.count, *canvas.shape)
    radius = canvas.log_uniform(1.2, 9) * (1 + wave(0.25)) * ones
    tone = (canvas.uniform(-0.5, 4) + wave(1.5)) * ones
    tubes = Tubes(torch.hypot(y, x), radius, ones, canvas.z * ones, ones, tone, ones)
    return tubes.only(canvas.chance(UPRIGHT_SHARE))


def microscopy(
    canvas: Canvas, vessels: SceneBank, cells: SceneBank, *, membranes: float = 0.15
) -> tuple[Tensor, Tubes, Tensor]:
    """Two-photon, confocal and light-sheet stacks, their tubes, and the tubes' outlines.

    A share `membranes` of them has a bright sheet.
    """
    is_close = canvas.chance(0.25)
    zoom = torch.where(is_close, canvas.uniform(2, 4), canvas.log_uniform(0.55, 2))
    broad = canvas.noise(canvas.log_uniform(18, 70))
    middling = canvas.noise(zoom * canvas.log_uniform(3, 9))
    fine = canvas.noise(canvas.log_uniform(0.8, 3), canvas.log_uniform(1, 4))
    tubes = vessels.crop(
        canvas,
        zoom,
        calibre=canvas.uniform(0.75, 1.05) + middling[3].clamp(-2, 2) * canvas.uniform(0, 0.12),
        warp=middling[:3] * zoom * canvas.uniform(0, 0.8),
        shown=canvas.chance(0.93),
    )
    tubes = tubes.joined(_upright(canvas)).joined(_upright(canvas))
    if canvas.shape[1] > ROOM_FOR_TRUNKS:
        nearer = canvas.log_uniform(2.5, 7)
        trunks = vessels.crop(canvas, nearer, warp=broad[:3] * 2, shown=canvas.chance(0.85))
        tubes = tubes.joined(trunks.only(trunks.radius > 3.3 * nearer))

    wall = (tubes.radius * canvas.uniform(0.08, 0.35)).clamp(min=canvas.uniform(0.7, 1.6))
    lumen = tubes.within(tubes.radius - wall) * step(tubes.radius - wall - 0.3)
    hollowness = torch.maximum(canvas.sometimes(0.22, 0.6, 1), canvas.sometimes(0.2, 0, 0.5))
    tone = (
        tubes.tone * canvas.uniform(0, 0.55) * (3 * zoom / tubes.radius).clamp(max=1)
        + middling[0] * canvas.uniform(0, 0.3)
        + fine[0] * canvas.uniform(0, 0.55) ** 2 * (1 + hollowness)
        + (tubes.radius / zoom).log() * canvas.uniform(-0.4, 0.6)
    )
    dye = (tubes.filled - hollowness * lumen) * tubes.light * tone.exp()
    dye = dye * red_cell_gaps(canvas, tubes, 0.4)
    across = canvas.uniform(0.3, 1.0) * zoom.clamp(min=0.8) ** canvas.uniform(0, 0.9)
    axial = across * canvas.log_uniform(1, 4) + canvas.z_step * canvas.uniform(0, 0.3)
    signal = with_unit_centrelines(canvas.blur(dye, across, axial), tubes.centreline)
    scatter = zoom * canvas.log_uniform(2, 10)
    haze = canvas.blur(signal, scatter, scatter * canvas.uniform(1, 3))

    # Autofluorescence, leaked dye, the tissue's surface and membranes, cells and debris.
    glow = canvas.log_uniform(0.01, 1.0)
    mottle = middling[1] * canvas.uniform(0, 0.25) + fine[1] * canvas.uniform(0, 0.2)
    leak = step((broad[0] + mottle - 0.5) / canvas.uniform(0.1, 2))
    leak = leak * canvas.sometimes(0.25, 0.1, 1.2)
    height = canvas.z * canvas.uniform(0, 1.5) + canvas.ramp() + 8 * broad[1]
    height = height + canvas.uniform(-50, 50)
    surface = torch.exp(-((height / (canvas.z_step.sqrt() * canvas.uniform(1.5, 6))) ** 2))
    tissue = glow * (1 - canvas.sometimes(0.2, 0.5, 1) * step(height / 3)) + leak
    tissue = (tissue + canvas.sometimes(membranes, 0.2, 1.5) * surface) * mottle.exp()
    inside, bodies = cell_bodies(canvas, cells, fine[2])
    tissue = tissue * (1 - canvas.sometimes(0.35, 0.3, 0.9) * inside)
    tissue = tissue + bodies * canvas.chance(0.4) * canvas.log_uniform(0.1, 2) + specks(canvas, 0.3)
    tissue = canvas.blur(tissue * (1 - tubes.filled), across, axial)
    light = signal + canvas.sometimes(0.6, 0, 0.8) * haze + tissue
    # Where it is not hollow, a vessel is no darker than the tissue that it displaces.
    displaced = (glow + 0.7 * leak) * tubes.filled * (1 - hollowness)
    light = light + canvas.blur(displaced, across, axial)

    # Blood in wide vessels shades what lies under it, and everything fades with depth.
    blood = (tubes.filled * step(tubes.radius / 4 - 1.5)).cumsum(1) * canvas.z_step
    shade = canvas.blur(blood, canvas.uniform(1, 4)) * canvas.sometimes(0.5, 0, 0.06)
    fading = canvas.slices / canvas.shape[0] * canvas.sometimes(0.6, 0, 2.2)
    stripes = canvas.blur(canvas.normal(*canvas.shape[:2], 1).expand_as(light), 2 * across, axial)
    lighting = broad[2] * canvas.uniform(0, 0.45) + stripes * canvas.sometimes(0.12, 0, 0.8)
    lighting = lighting + canvas.normal(canvas.shape[0], 1, 1) * canvas.sometimes(0.2, 0, 0.12)
    light = light * (lighting - fading - shade.clamp(max=2)).exp()
    photons = canvas.log_uniform(2.5, 300) * (1 + 2 * glow) / zoom.clamp(min=1) ** 0.7
    return counted(canvas, light, photons), tubes, _outline(canvas, tubes, across, axial)


def _anatomy(canvas: Canvas, cells: SceneBank, is_ct: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Tissue in units of a vessel's contrast, where it has room for one, and where brain is."""
    size = canvas.log_uniform(12, 45)
    broad = canvas.noise(size, canvas.log_uniform(1, 2.5))
    fold = canvas.log_uniform(2.2, 9)
    folds = canvas.noise(fold)
    fine = canvas.noise(canvas.log_uniform(1, 2.5), canvas.log_uniform(1, 3))
    rough = canvas.uniform(0, 0.12)
    # About the distance in pixels from three surfaces.
    organ, other, bone = 1.5 * size * (broad[:3] + rough * folds[:3])

    # Grey and white matter, with dark clefts.
    tissue = canvas.uniform(0, 0.2) * step(folds[0] * fold / 2)
    clefts = torch.exp(-(((folds[0] + 0.8) * fold / canvas.uniform(0.6, 2)) ** 2))
    tissue = tissue - canvas.sometimes(0.6, 0, 0.45) * clefts + fine[0] * canvas.uniform(0, 0.04)
    # Organs, fluid, fat and air, and the capsules between them.
    tissue = tissue + canvas.sometimes(0.6, -0.4, 0.55) * step(
        organ - size * canvas.uniform(0, 1.5)
    )
    tissue = tissue + canvas.sometimes(0.4, 0.1, 0.6) * step(canvas.uniform(0.4, 2) - organ.abs())
    _, bodies = cell_bodies(canvas, cells, fine[1])
    tissue = tissue + bodies * canvas.sometimes(0.2, -0.3, 1.0) * step(broad[3] - 0.3)
    extreme = step(other - size * canvas.uniform(0, 2)) * canvas.chance(0.35)
    level = torch.where(is_ct, canvas.uniform(-2.5, 1.4), canvas.uniform(-0.4, 1.1))
    tissue = torch.lerp(tissue, level + fine[2] * canvas.uniform(0, 0.12), extreme)

    # Bones with a dense rind and spongy marrow.
    bone = bone - size * canvas.uniform(0.6, 2.4)
    has_bone = canvas.chance(0.4)
    dense = torch.where(is_ct, canvas.log_uniform(1, 8), canvas.uniform(-0.4, 0.9))
    marrow = canvas.uniform(0.1, 0.9) * (1 + fine[3] * canvas.uniform(0, 0.4))
    rind = canvas.uniform(1, 5) * (0.3 * folds[1]).exp()
    in_bone = step(bone) * has_bone
    tissue = torch.lerp(tissue, torch.lerp(dense, marrow, step(bone - rind)), in_bone)

    # A head or a body: skull with marrow, muscle, fat and skin, and then air.
    curvature = canvas.log_uniform(60, 300)
    ramp = canvas.ramp()
    squared = canvas.z**2 + canvas.y**2 + canvas.x**2
    outward = (squared + 2 * curvature * ramp + curvature**2).clamp(min=0).sqrt() - curvature
    outward = outward + 2 * broad[3] + 5 * rough * folds[3] - canvas.uniform(-15, 45)
    outward = torch.where(canvas.chance(0.5), outward, -1000.0)
    scale, air = canvas.log_uniform(1, 4), torch.where(is_ct, -canvas.log_uniform(1, 14), -0.4)
    table = torch.where(is_ct, canvas.uniform(1.2, 4), canvas.uniform(-0.4, -0.1))
    fat = torch.where(is_ct, -canvas.log_uniform(0.2, 2), canvas.uniform(0.1, 1.3))
    patchy = (fine[2] * canvas.uniform(0, 0.25) + folds[2] * canvas.uniform(0, 0.35)).exp()
    layers = (table, marrow * patchy, table, canvas.uniform(-0.2, 0.2), fat * patchy, 0 * air, air)
    room = (1 - in_bone) * (1 - extreme * (level > 0.5))
    brain = outward < 0
    hosts: tuple[Tensor | int, ...] = (0, 0, 0, 1, (fat < 0.5).float(), 0, 0)
    for index, (layer, host) in enumerate(zip(layers, hosts, strict=True)):
        beyond = step(outward)
        tissue = torch.lerp(tissue, layer, beyond)
        room = room + (host - room) * beyond
        unevenness = (0.25 * folds[index % 4]).exp()
        outward = outward - scale * canvas.uniform(0.5, 2.2) * unevenness
    return tissue, room, brain


def angiography(
    canvas: Canvas, vessels: SceneBank, cells: SceneBank
) -> tuple[Tensor, Tubes, Tensor, Tensor]:
    """CT and MR angiograms, their tubes and outlines, and where those are shown."""
    zoom = torch.where(canvas.chance(0.15), canvas.uniform(1.5, 3), canvas.log_uniform(0.45, 1.5))
    middling = canvas.noise(zoom * canvas.log_uniform(5, 14))
    tubes = vessels.crop(
        canvas,
        zoom,
        calibre=canvas.uniform(0.7, 1.05) + middling[3].clamp(-2, 2) * canvas.uniform(0, 0.12),
        warp=middling[:3] * zoom * canvas.uniform(0, 1.5),
        shown=canvas.chance(0.92),
    )
    is_ct = canvas.chance(0.45)
    tissue, room, brain = _anatomy(canvas, cells, is_ct)
    # Some scans come with all but the brain blanked, or with all that is dim set to zero.
    stripped, thresholded = canvas.chance(0.2), canvas.chance(0.22)
    tissue = torch.where(thresholded, tissue.clamp(-0.2, 0.6) * canvas.uniform(0, 0.7), tissue)
    room = room * (brain | ~stripped)

    # In time of flight, slow blood is dim: at the wall, in fine vessels, and along the slice.
    flow = torch.lerp(torch.ones_like(tissue), tubes.chord, canvas.uniform(0, 0.5))
    flow = flow * (1 - canvas.uniform(0, 0.35) * (1 - tubes.steepness))
    flow = flow * (tubes.radius / 2).clamp(0.5, 2) ** canvas.uniform(0, 0.7)
    tone = tubes.tone * canvas.uniform(0, 0.15) + middling[0] * canvas.uniform(0, 0.15)
    blood = torch.where(is_ct, 1.0, flow) * tone.exp() * canvas.uniform(0.9, 1.8)
    blood = torch.maximum(blood, tissue + 0.4)
    scan = torch.lerp(tissue, blood, tubes.filled * tubes.light * room)

    across = canvas.uniform(0.35, 1.1)
    axial = torch.maximum(across, canvas.z_step * canvas.uniform(0.3, 0.7))
    scan = canvas.blur(scan, across, axial)
    # Sharp kernels and truncated spectra overshoot at edges.
    scan = scan + canvas.sometimes(0.3, 0, 0.8) * (scan - canvas.blur(scan, 1.5 * across))
    deviation = canvas.log_uniform(0.01, 0.2) * torch.where(thresholded, 0.35, 1.0)
    grain = across * canvas.uniform(0.3, 1.1), axial * canvas.uniform(0.2, 1)
    noise, quadrature = deviation * canvas.grain(*grain), deviation * canvas.grain(*grain)
    slabs = (canvas.z * canvas.uniform(0.05, 0.25) + canvas.uniform(0, 7)).sin().abs()
    coil = (canvas.ramp() * canvas.uniform(0, 0.008) + slabs * canvas.sometimes(0.4, 0, 0.3)).exp()
    magnitude = torch.hypot((scan + 0.4).clamp(min=0) * coil + noise, quadrature)
    image = torch.where(is_ct | thresholded, scan + noise, magnitude)
    threshold = canvas.uniform(0.08, 0.3)
    kept = (image - threshold * canvas.uniform(-1, 2).clamp(0, 1)) * (image > threshold)
    image = torch.where(thresholded, kept, image)
    blank = torch.where(is_ct & ~thresholded, -0.5, 0.0)
    return (
        torch.where(stripped & ~brain, blank, image),
        tubes,
        _outline(canvas, tubes, across, axial),
        room,
    )


def _batch(canvas: Canvas, image: Tensor, labels: list[Tensor], emphasis: Tensor) -> TubeBatch:
    """With a Z step that is roughly right, wrong, left at 1, or 0 for unknown."""
    stated = canvas.z_step * canvas.log_uniform(0.85, 1.2)
    stated = torch.where(canvas.chance(0.1), canvas.log_uniform(0.7, 8), stated)
    stated = torch.where(canvas.chance(0.08), 1.0, stated) * canvas.chance(0.75)
    return TubeBatch(
        image[:, None], torch.stack(labels, 1), 1 + emphasis[:, None], stated.flatten()
    )


class VolumeMaker:
    """Makes batches. `scene_count` sets the size of the banks."""

    def __init__(self, scene_count: int, rng: Generator) -> None:
        beds = [geometry.microvessels] * 9 + [geometry.bundles]
        self.microvessels = SceneBank(beds, BOX, scene_count, rng)
        self.arteries = SceneBank([geometry.arteries], BOX, scene_count // 2 + 1, rng)
        self.cells = SceneBank([geometry.cells], (128, 128, 128), scene_count // 4 + 1, rng)

    def microscopy(self, count: int, shape: Shape) -> TubeBatch:
        canvas = Canvas(count, shape)
        # Few slices usually mean thick ones.
        isotropic = canvas.chance(0.35 if shape[0] > 24 else 0.12)
        canvas.z_step = torch.where(isotropic, 1.0, canvas.uniform(1, LARGEST_Z_STEP))
        # A living animal moves between slices.
        jolts = canvas.normal(2, shape[0], 1, 1) * canvas.sometimes(0.3, 0, 1.2)[..., None]
        canvas.y, canvas.x = canvas.y + jolts[:, 0], canvas.x + jolts[:, 1]
        image, tubes, outline = microscopy(canvas, self.microvessels, self.cells)
        return _batch(canvas, as_given(canvas, image), [tubes.label(), outline], tubes.emphasis())

    def angiography(self, count: int, shape: Shape) -> TubeBatch:
        canvas = Canvas(count, shape)
        canvas.z_step = canvas.sometimes(0.7, 0, 1).square() * (LARGEST_Z_STEP - 1) + 1
        image, tubes, outline, room = angiography(canvas, self.arteries, self.cells)
        image = as_given(canvas, image, spoil=0.4, dimmest=0.12)
        return _batch(
            canvas, image, [tubes.label() * room, outline * room], tubes.emphasis() * room
        )

    def batch(self, count: int, shape: Shape) -> TubeBatch:
        """`count` crops, two or more, of every kind in its share."""
        scans = round(ANGIOGRAPHY_SHARE * count)
        stacks = with_wrong_signs(self.microscopy(count - scans, shape), INVERTED_STACKS)
        return joined([stacks, with_wrong_signs(self.angiography(scans, shape), INVERTED_SCANS)])
