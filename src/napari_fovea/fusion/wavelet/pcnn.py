"""The adaptive pulse-coupled neural network (PCNN) of Guo, Li and Chai 2010: a neuron a pixel.

The constants, the Laplacian's window and the measure of clarity are reconstructions: they are the
usual ones in related work.
"""

from math import exp, sqrt

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array, Mask

Indices = NDArray[np.uint32]

LINK_DECAY = np.float32(exp(-1.0))
THRESHOLD_DECAY = np.float32(exp(-0.2))
THRESHOLD_JUMP = np.float32(20)
# The inverse distance to a diagonal neighbour.
DIAGONAL = np.float32(sqrt(0.5))
# Where the link settles if all neighbours fire at every step.
STRONGEST_LINK = np.float32((4 + 4 * DIAGONAL) / (1 - LINK_DECAY))
# A band that is flat but for rounding must not fire as if it held detail.
FAINTEST_STIMULUS = np.float32(1e-5)


def sum_modified_laplacian(band: Float32Array) -> Float32Array:
    """The stimulus of the low band (NSML), under the window [1 2 1; 2 3 2; 1 2 1] / 15."""
    bends = np.empty_like(band)
    _modified_laplacian(_bordered(band), bends)
    return _window_mean(bends, side=2, middle=3)


def clarity(band: Float32Array) -> Float32Array:
    """Each neuron's link strength: the 3 x 3 mean of the gradient, diagonals included."""
    gradients = np.empty_like(band)
    _slope(_bordered(band), gradients)
    return _window_mean(gradients, side=1, middle=1)


def firing_counts(
    stimulus: Float32Array, link_strength: Float32Array, iterations: int
) -> Float32Array:
    """How often each neuron fires, starting from a state of zeros.

    Every stimulated neuron fires at the first step. Only those that could outgrow their raised
    threshold by the last step are followed from there, and in a short run they are few.
    """
    # A silent border spares the checks at the edges.
    pulses = np.pad(stimulus > FAINTEST_STIMULUS, 1)
    counts = pulses[1:-1, 1:-1].astype(np.float32)
    lowest_threshold = THRESHOLD_JUMP * THRESHOLD_DECAY ** (iterations - 2)
    followed, places = _able_to_reach(stimulus, link_strength, lowest_threshold)
    drive, strength = stimulus.take(followed), link_strength.take(followed)
    link, threshold, repeats, fired = np.zeros((4, len(followed)), np.float32)
    any_fired = True
    for _ in range(1, iterations):
        checkpoint()
        if any_fired:
            _pass_on(pulses, places, link, threshold)
        if any_fired := _fire(drive, strength, link, threshold, fired, repeats):
            pulses.put(places[fired > 0], True)
    again = repeats > 0
    counts.put(followed[again], 1 + repeats[again])
    return counts


def _window_mean(values: Float32Array, side: int, middle: int) -> Float32Array:
    """Under a 3 x 3 window with these weights, and 1 in the corners."""
    means, weights = np.empty_like(values), np.array([1, side, middle], np.float32)
    _weigh_window(_bordered(values), weights / np.float32(4 + 4 * side + middle), means)
    return means


@kernel
def _bordered(band: Float32Array) -> Float32Array:
    """`band` with its edges repeated once."""
    rows, columns = band.shape
    padded = np.empty((rows + 2, columns + 2), np.float32)
    for row in range(rows + 2):
        line, out = band[min(max(row - 1, 0), rows - 1)], padded[row, 1:]
        for place in range(columns):
            out[place] = line[place]
        padded[row, 0], padded[row, -1] = line[0], line[-1]
    return padded


@kernel
def _weigh_window(padded: Float32Array, weights: Float32Array, means: Float32Array) -> None:
    corner, side, centre = weights
    for row in range(len(means)):
        above, line, below, out = padded[row], padded[row + 1], padded[row + 2], means[row]
        for left in range(len(out)):
            middle, right = left + 1, left + 2
            corners = above[left] + above[right] + below[left] + below[right]
            sides = above[middle] + below[middle] + line[left] + line[right]
            out[left] = corner * corners + side * sides + centre * line[middle]


@kernel
def _modified_laplacian(padded: Float32Array, bends: Float32Array) -> None:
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
def _slope(padded: Float32Array, gradients: Float32Array) -> None:
    for row in range(len(gradients)):
        line, below, out = padded[row + 1], padded[row + 2], gradients[row]
        for left in range(len(out)):
            here = line[left + 1]
            across, down = line[left + 2] - here, below[left + 1] - here
            falling, rising = DIAGONAL * (below[left + 2] - here), DIAGONAL * (below[left] - here)
            out[left] = np.sqrt(across * across + down * down + falling * falling + rising * rising)


@kernel
def _able_to_reach(
    stimulus: Float32Array, link_strength: Float32Array, threshold: np.float32
) -> tuple[Indices, Indices]:
    """Those neurons' flat indices, without and with a border of one."""
    rows, columns = stimulus.shape
    plain, bordered = np.empty((2, stimulus.size), np.uint32)
    highest, count = np.empty(columns, np.float32), 0
    for row in range(rows):
        drive, strength = stimulus[row], link_strength[row]
        for column in range(columns):
            highest[column] = drive[column] + drive[column] * strength[column] * STRONGEST_LINK
        for column in range(columns):
            if highest[column] > threshold and drive[column] > FAINTEST_STIMULUS:
                plain[count] = row * columns + column
                bordered[count] = (row + 1) * (columns + 2) + column + 1
                count += 1
    return plain[:count], bordered[:count]


@kernel
def _pass_on(pulses: Mask, places: Indices, link: Float32Array, threshold: Float32Array) -> None:
    """The last step's pulses raise their neighbours' links and their own thresholds, and end."""
    # Unsigned indices spare the check for negative ones.
    line, width, one = pulses.ravel(), np.uintp(pulses.shape[1]), np.uintp(1)
    for neuron in range(len(places)):
        place = np.uintp(places[neuron])
        above, below = place - width, place + width
        corners = line[above - one] + line[above + one] + line[below - one] + line[below + one]
        sides = line[above] + line[below] + line[place - one] + line[place + one]
        link[neuron] += np.float32(sides) + DIAGONAL * np.float32(corners)
        threshold[neuron] += THRESHOLD_JUMP * line[place]
    line[:] = False


@kernel
def _fire(
    stimulus: Float32Array,
    link_strength: Float32Array,
    link: Float32Array,
    threshold: Float32Array,
    fired: Float32Array,
    counts: Float32Array,
) -> bool:
    """Fire, and let the link and the threshold decay towards the next step. True if any fired."""
    total = np.float32(0)
    for neuron in range(len(stimulus)):
        activity = stimulus[neuron] + stimulus[neuron] * link_strength[neuron] * link[neuron]
        pulse = np.float32(activity > threshold[neuron])
        link[neuron] *= LINK_DECAY
        threshold[neuron] *= THRESHOLD_DECAY
        fired[neuron] = pulse
        counts[neuron] += pulse
        total += pulse
    return bool(total > 0)
