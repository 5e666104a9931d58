"""The offset between odd and even rows, which a mirror that scans both ways leaves."""

import numpy as np
from scipy import fft

from napari_fovea.core.image.pixels import fill_missing, luma, read
from napari_fovea.core.image.sampling import spread
from napari_fovea.core.numerics.filters import gaussian
from napari_fovea.registration.motion.series import FrameSeries

PLANES, MOST_ROWS = 32, 1024
# Along a row, in pixels.
BAND = 0.7, 8.0
LARGEST_SHARE, STEPS_A_PIXEL = 0.125, 20


def line_offset(series: FrameSeries) -> float:
    """By how many pixels odd rows lie to the right of even ones, to a twentieth of a pixel.

    Each row is compared with the rows on both sides, so that slanting structures cancel.
    """
    image, width = series.image, series.image.grid.size("X")
    top = max(image.grid.size("Y") - MOST_ROWS, 0) // 4 * 2
    planes, taper = image.grid.sizes("TCZ"), np.hanning(width) ** 0.25
    cross = np.zeros(width // 2 + 1, complex)
    for plane in spread(int(np.prod(planes)), PLANES):
        index = dict(zip("TCZ", map(int, np.unravel_index(plane, planes)), strict=True))
        values = read(image, {**index, "Y": slice(top, top + MOST_ROWS)}, "YX", series.scale)
        grey = luma(fill_missing(values)[0])
        rows = fft.rfft((gaussian(grey, (0, BAND[0])) - gaussian(grey, (0, BAND[1]))) * taper)
        products = rows[1:-1] * (rows[:-2] + rows[2:]).conj()
        cross += products[::2].sum(axis=0) + products[1::2].sum(axis=0).conj()
    correlation = fft.irfft(cross, STEPS_A_PIXEL * width)
    reach = int(LARGEST_SHARE * len(correlation))
    shifts = np.array(sorted(range(-reach, reach + 1), key=abs))
    return float(shifts[correlation[shifts].argmax()] / STEPS_A_PIXEL)
