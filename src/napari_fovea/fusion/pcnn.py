"""The adaptive pulse-coupled neural network (PCNN) of Guo, Li and Chai 2010: a neuron a pixel.

The constants, the Laplacian's window and the measure of clarity are reconstructions: they are the
usual ones in related work.
"""

from math import exp, sqrt

import numpy as np

from napari_fovea.core.filters import correlate
from napari_fovea.core.parallel import kernel
from napari_fovea.core.pixels import Floats, Mask
from napari_fovea.core.progress import checkpoint

LINK_DECAY = np.float32(exp(-1.0))
THRESHOLD_DECAY = np.float32(exp(-0.2))
THRESHOLD_JUMP = np.float32(20)
# The inverse distance to a diagonal neighbour.
DIAGONAL = np.float32(sqrt(0.5))
# A band that is flat but for rounding must not fire as if it held detail.
RESTING_THRESHOLD = np.float32(1e-5)


def sum_modified_laplacian(band: Floats) -> Floats:
    """The stimulus of the low band (NSML), under the window [1 2 1; 2 3 2; 1 2 1] / 15."""
    bends = np.empty_like(band)
    _modified_laplacian(np.pad(band, 1, "edge"), bends)
    return (correlate(correlate(bends, (1, 2, 1), 0), (1, 2, 1), 1) - bends) / np.float32(15)


def clarity(band: Floats) -> Floats:
    """Each neuron's link strength: the 3 x 3 mean of the slope, diagonals included."""
    slopes, mean = np.empty_like(band), np.full(3, 1 / 3)
    _slope(np.pad(band, 1, "edge"), slopes)
    return correlate(correlate(slopes, mean, 0), mean, 1)


def firing_counts(stimulus: Floats, link_strength: Floats, iterations: int) -> Floats:
    """How often each neuron fires, starting from a state of zeros."""
    rows, columns = stimulus.shape
    link, threshold, counts = np.zeros((3, rows, columns), np.float32)
    # Two sets, the last step's and this step's, each inside a silent border.
    pulses = np.zeros((2, rows + 2, columns + 2), np.float32)
    active = np.zeros((2, rows + 2), np.bool_)
    for step in range(iterations):
        checkpoint()
        last, this = step % 2, 1 - step % 2
        _feed_links(link, pulses[last], active[last])
        _fire(stimulus, link_strength, link, threshold, counts, pulses[this], active[this])
    return np.asarray(counts)


@kernel
def _modified_laplacian(padded: Floats, bends: Floats) -> None:
    for row in range(len(bends)):
        above, line, below, out = padded[row], padded[row + 1], padded[row + 2], bends[row]
        for left in range(len(out)):
            middle, right = left + 1, left + 2
            twice = line[middle] + line[middle]
            straight = abs(twice - line[left] - line[right])
            straight += abs(twice - above[middle] - below[middle])
            slanted = abs(twice - above[left] - below[right])
            slanted += abs(twice - above[right] - below[left])
            out[left] = straight + DIAGONAL * slanted


@kernel
def _slope(padded: Floats, slopes: Floats) -> None:
    for row in range(len(slopes)):
        line, below, out = padded[row + 1], padded[row + 2], slopes[row]
        for left in range(len(out)):
            here = line[left + 1]
            across, down = line[left + 2] - here, below[left + 1] - here
            falling, rising = DIAGONAL * (below[left + 2] - here), DIAGONAL * (below[left] - here)
            out[left] = np.sqrt(across * across + down * down + falling * falling + rising * rising)


@kernel
def _feed_links(link: Floats, pulses: Floats, active: Mask) -> None:
    """Add the neighbours' pulses to the links. Most rows are silent at most steps."""
    for row in range(len(link)):
        if active[row] or active[row + 1] or active[row + 2]:
            above, line, below, out = pulses[row], pulses[row + 1], pulses[row + 2], link[row]
            for left in range(len(out)):
                middle, right = left + 1, left + 2
                corners = above[left] + above[right] + below[left] + below[right]
                sides = above[middle] + below[middle] + line[left] + line[right]
                out[left] += sides + DIAGONAL * corners


@kernel
def _fire(
    stimulus: Floats,
    link_strength: Floats,
    link: Floats,
    threshold: Floats,
    counts: Floats,
    pulses: Floats,
    active: Mask,
) -> None:
    """One step: fire, then let the link and the threshold decay towards the next."""
    for row in range(len(stimulus)):
        fed, strength, linked = stimulus[row], link_strength[row], link[row]
        barrier, count, out = threshold[row], counts[row], pulses[row + 1, 1:]
        fired = np.float32(0)
        for place in range(len(fed)):
            activity = fed[place] + fed[place] * strength[place] * linked[place]
            pulse = np.float32(activity > barrier[place] + RESTING_THRESHOLD)
            linked[place] *= LINK_DECAY
            barrier[place] = THRESHOLD_DECAY * barrier[place] + THRESHOLD_JUMP * pulse
            count[place] += pulse
            out[place] = pulse
            fired += pulse
        active[row + 1] = fired > 0
