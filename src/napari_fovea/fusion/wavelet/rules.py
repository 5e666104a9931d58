"""Wavelet fusion after Guo, Li and Chai 2010: their method, and the three that they compare it to.

Each decomposes the sources, combines them band by band, and inverts the transform.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pywt
from numpy.typing import NDArray

from napari_fovea.core.execution.driver import Tiling
from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask
from napari_fovea.core.image.pixels import fill_missing
from napari_fovea.fusion.gaps import with_stand_ins
from napari_fovea.fusion.wavelet import lswt, pcnn

WaveletMethod = Literal["pcnn", "dwt", "lswt", "lswt-pcnn"]

LSWT_LEVELS = 3
DWT_LEVELS = 4
DWT_WAVELET = pywt.Wavelet("db5")
FIXED_LINK_STRENGTH = 3.0
# Pulses can travel further than this, but no longer change which source wins.
NETWORK_REACH = 4
TILE_SIDE = 384
LOWEST_PEAK = 1e-3


@dataclass(frozen=True)
class WaveletSettings:
    """`chosen_levels` is None for the paper's."""

    method: WaveletMethod
    chosen_levels: int | None
    iterations: int

    @property
    def levels(self) -> int:
        return self.chosen_levels or (DWT_LEVELS if self.method == "dwt" else LSWT_LEVELS)

    def tiling(self, space: str, sources: int) -> Tiling:
        """Volumes go plane by plane, whatever their `space`."""
        if self.method == "dwt":
            halo, align = (DWT_WAVELET.dec_len - 1) << self.levels, 1 << self.levels
        else:
            halo, align = lswt.reach(self.levels) + NETWORK_REACH, 1
        side = max(TILE_SIDE, 6 * halo)
        working_bytes = 4 * (sources + 1) * (lswt.DETAILS_A_LEVEL * self.levels + 12)
        return Tiling("YX", (side, side), (halo, halo), align, working_bytes, side_by_side=True)


@dataclass(frozen=True)
class WaveletFusion:
    """`peaks` is each band's largest stimulus in any source, which scales the stimuli to 0..1."""

    settings: WaveletSettings
    peaks: tuple[float, ...]

    @classmethod
    def estimate(
        cls, settings: WaveletSettings, samples: Iterable[Float32Array]
    ) -> "WaveletFusion":
        """Measure the peaks on `samples`: planes of all the sources."""
        peaks = np.full(lswt.DETAILS_A_LEVEL * settings.levels + 1, LOWEST_PEAK)
        for plane in samples if "pcnn" in settings.method else ():
            *details, low = lswt.decompose(plane, settings.levels)
            stimuli = [*map(np.abs, details), pcnn.sum_modified_laplacian(low)]
            peaks = np.maximum(peaks, [stimulus.max() for stimulus in stimuli])
        return cls(settings, tuple(peaks.tolist()))

    def fuse(
        self, frames: Sequence[Float32Array], with_gaps: Sequence[Float32Array] | None = None
    ) -> Float32Array:
        """One plane from a plane of each source."""
        levels = self.settings.levels
        if self.settings.method == "dwt":
            return _fuse_by_dwt(frames, levels)
        gaps: list[Mask] = []
        if with_gaps:
            # Each is continued by itself, since the step to a stand-in would pass for detail.
            filled = [fill_missing(plane[None]) for plane in with_gaps]
            frames, gaps = [values[0] for values, _ in filled], [gap for _, gap in filled]
        *details, low = zip(*(lswt.decompose(plane, levels) for plane in frames), strict=True)
        known = (with_stand_ins(bands, gaps) if gaps else bands for bands in details)
        fused = list(map(self._combine_details, known, self.peaks))
        return lswt.reconstruct([*fused, self._combine_low(low, self.peaks[-1], gaps)])

    def _combine_details(self, bands: Sequence[Float32Array], peak: float) -> Float32Array:
        if self.settings.method == "lswt":
            return take_largest(bands)
        return self._take_most_fired(bands, (_magnitudes(band, 1 / peak) for band in bands), peak)

    def _combine_low(
        self, bands: Sequence[Float32Array], peak: float, gaps: Sequence[Mask]
    ) -> Float32Array:
        known = with_stand_ins(bands, gaps) if gaps else bands
        if self.settings.method != "pcnn":
            return average(known)
        stimuli = [pcnn.sum_modified_laplacian(band, 1 / peak) for band in bands]
        for stimulus, gap in zip(stimuli, gaps, strict=False):
            stimulus[gap] = 0
        return self._take_most_fired(known, stimuli, peak)

    def _take_most_fired(
        self, bands: Sequence[Float32Array], stimuli: Iterable[Float32Array], peak: float
    ) -> Float32Array:
        """The coefficient whose neuron fires most often. The larger stimulus breaks a tie.

        The first band and its stimulus are used up.
        """

        def contender(band: Float32Array, stimulus: Float32Array) -> list[NDArray[Any]]:
            if self.settings.method == "pcnn":
                link_strength = pcnn.clarity(band, 1 / peak)
            else:
                link_strength = np.full_like(band, FIXED_LINK_STRENGTH)
            counts = pcnn.firing_counts(stimulus, link_strength, self.settings.iterations)
            return [band.ravel(), counts.ravel(), stimulus.ravel()]

        contenders = map(contender, bands, stimuli)
        winners = next(contenders)
        for rivals in contenders:
            _keep_winners(*rivals, *winners)
        return winners[0].reshape(bands[0].shape)


def average(bands: Sequence[Float32Array]) -> Float32Array:
    return np.asarray(np.mean(bands, axis=0))


def take_largest(bands: Sequence[Float32Array]) -> Float32Array:
    """The coefficient of largest magnitude."""
    fused = bands[0]
    for band in bands[1:]:
        fused = np.where(np.abs(band) > np.abs(fused), band, fused)
    return fused


def _fuse_by_dwt(planes: Sequence[Float32Array], levels: int) -> Float32Array:
    if levels == 0:
        return average(planes)
    checkpoint()
    lows, details = zip(*(pywt.dwt2(plane, DWT_WAVELET) for plane in planes), strict=True)
    fused_details = tuple(map(take_largest, zip(*details, strict=True)))
    fused = pywt.idwt2((_fuse_by_dwt(lows, levels - 1), fused_details), DWT_WAVELET)
    rows, columns = planes[0].shape
    return np.ascontiguousarray(fused[:rows, :columns])


@kernel
def _magnitudes(band: Float32Array, gain: float) -> Float32Array:
    magnitudes = np.empty_like(band)
    for row in range(len(band)):
        for column in range(band.shape[1]):
            magnitudes[row, column] = abs(band[row, column] * np.float32(gain))
    return magnitudes


@kernel
def _keep_winners(
    band: Float32Array,
    counts: pcnn.Counts,
    stimulus: Float32Array,
    fused: Float32Array,
    most: pcnn.Counts,
    strongest: Float32Array,
) -> None:
    for place in range(len(band)):
        count, lead, drive, rival = counts[place], most[place], stimulus[place], strongest[place]
        wins = np.float32((count > lead) | ((count == lead) & (drive > rival)))
        # Arithmetic in place of a branch, which would be mispredicted half the time.
        loses = np.float32(1) - wins
        fused[place] = wins * band[place] + loses * fused[place]
        strongest[place] = wins * drive + loses * rival
        most[place] = max(count, lead)
