"""The adaptive pulse-coupled neural network (PCNN) of Guo, Li and Chai 2010: a neuron a pixel.

The constants, the Laplacian's window and the measure of clarity are reconstructions: they are the
usual ones in related work.
"""

from itertools import product
from math import exp, sqrt

import numpy as np
from numpy.typing import NDArray

from napari_fovea.core.execution.parallel import kernel
from napari_fovea.core.execution.progress import checkpoint
from napari_fovea.core.image.arrays import Float32Array
from napari_fovea.core.numerics.subroutines import subroutine

Counts = NDArray[np.uint16]
Indices = NDArray[np.uint32]
# The rows, or the columns, of a 3 x 3 window. At an edge the middle one repeats.
Three = tuple[int, int, int]

LINK_DECAY = np.float32(exp(-1.0))
THRESHOLD_DECAY = np.float32(exp(-0.2))
THRESHOLD_JUMP = np.float32(20)
# The inverse distance to a diagonal neighbour.
DIAGONAL = np.float32(sqrt(0.5))
NEIGHBOURS = tuple(
    (down, across, DIAGONAL if down and across else np.float32(1))
    for down, across in product((-1, 0, 1), repeat=2)
    if down or across
)
# What a neuron's link gains when all its neighbours fire.
FULL_LINK = np.float32(4 + 4 * DIAGONAL)
# A band that is flat but for rounding must not fire as if it held detail.
FAINTEST_STIMULUS = np.float32(1e-5)
# A link stops decaying here, short of the denormal numbers on which processors are slow.
FAINTEST_LINK = np.float32(1e-12)
# Neurons are searched so many at a time, since most such stretches hold none to follow.
STRETCH = 256


def sum_modified_laplacian(band: Float32Array, gain: float = 1.0) -> Float32Array:
    """The stimulus of the low band (NSML), under the window [1 2 1; 2 3 2; 1 2 1] / 15."""
    return _window_means(_modified_laplacians(band), 2, 3, gain)


def clarity(band: Float32Array, gain: float = 1.0) -> Float32Array:
    """Each neuron's link strength: the 3 x 3 mean of the gradient, diagonals included."""
    return _window_means(_slopes(band), 1, 1, gain)


def firing_counts(stimulus: Float32Array, link_strength: Float32Array, iterations: int) -> Counts:
    """How often each neuron fires, starting from a state of zeros.

    Every stimulated neuron fires at the first step. In a short run few fire again, so a neuron is
    followed only if it could do so unaided, or from when a neighbour has.
    """
    checkpoint()
    counts, places = np.empty(stimulus.shape, np.uint16), np.empty(stimulus.size, np.uint32)
    left = LINK_DECAY ** (iterations - 2), THRESHOLD_DECAY ** (iterations - 2)
    if count := _first_step(stimulus.ravel(), link_strength.ravel(), *left, counts.ravel(), places):
        slots = np.zeros(stimulus.shape, np.uint32)
        states = np.empty((5, stimulus.size), np.float32)
        _later_steps(stimulus, link_strength, iterations, counts, places, count, slots, *states)
    return counts


@kernel
def _first_step(
    stimulus: Float32Array,
    link_strength: Float32Array,
    link_left: np.float32,
    threshold_left: np.float32,
    counts: Counts,
    places: Indices,
) -> int:
    """Fire, and list the `places` of the neurons that could fire again unaided. Returns how many.

    Link and threshold decay to the shares that are `left` at the last step. A neuron's best chance
    is then, or at the very next step.
    """
    able, count = np.empty(STRETCH, np.bool_), 0
    for start in range(0, len(stimulus), STRETCH):
        length, any_able = min(STRETCH, len(stimulus) - start), False
        for step in range(length):
            place = np.uintp(start + step)
            drive = stimulus[place]
            linked = drive * link_strength[place] * FULL_LINK
            at_once = drive + linked > THRESHOLD_JUMP
            able[step] = at_once | (drive + linked * link_left > THRESHOLD_JUMP * threshold_left)
            any_able |= able[step]
            counts[place] = drive > FAINTEST_STIMULUS
        for step in range(length if any_able else 0):
            if able[step] and counts[start + step]:
                places[count] = start + step
                count += 1
    return count


@kernel
def _later_steps(
    stimulus: Float32Array,
    link_strength: Float32Array,
    iterations: int,
    counts: Counts,
    places: Indices,
    count: int,
    slots: Indices,
    drive: Float32Array,
    strength: Float32Array,
    link: Float32Array,
    threshold: Float32Array,
    fired: Float32Array,
) -> None:
    """`slots` is 1 more than a followed neuron's index in `places` and in the arrays of states."""
    columns, followed = stimulus.shape[1], 0
    link_left, threshold_left = np.float32(1), np.float32(1)
    for neuron in range(count):
        slots[divmod(places[neuron], columns)], link[neuron] = neuron + 1, 0
    for _ in range(1, iterations):
        for neuron in range(followed, count):
            row, column = divmod(places[neuron], columns)
            drive[neuron], strength[neuron] = stimulus[row, column], link_strength[row, column]
            threshold[neuron] = THRESHOLD_JUMP * threshold_left
            for down, across, weight in NEIGHBOURS:
                if _is_stimulated(counts, row + down, column + across):
                    link[neuron] += weight * link_left
        followed = count
        link_left, threshold_left = link_left * LINK_DECAY, threshold_left * THRESHOLD_DECAY
        if not _fire(followed, drive, strength, link, threshold, fired):
            continue
        for neuron in range(followed):
            if fired[neuron]:
                row, column = divmod(places[neuron], columns)
                counts[row, column] += 1
                count = _pass_on(row, column, counts, places, count, slots, link)


@subroutine
def _fire(
    count: int,
    stimulus: Float32Array,
    link_strength: Float32Array,
    link: Float32Array,
    threshold: Float32Array,
    fired: Float32Array,
) -> bool:
    """Fire, and bring the link and the threshold to the next step. True if any fired."""
    total = np.float32(0)
    for neuron in range(count):
        activity = stimulus[neuron] + stimulus[neuron] * link_strength[neuron] * link[neuron]
        pulse = np.float32(activity > threshold[neuron])
        link[neuron] = max(link[neuron] * LINK_DECAY, FAINTEST_LINK)
        threshold[neuron] = threshold[neuron] * THRESHOLD_DECAY + THRESHOLD_JUMP * pulse
        fired[neuron] = pulse
        total += pulse
    return bool(total > 0)


@subroutine
def _pass_on(
    row: int,
    column: int,
    counts: Counts,
    places: Indices,
    count: int,
    slots: Indices,
    link: Float32Array,
) -> int:
    """A pulse raises its neighbours' links, and they are followed. Returns how many now are."""
    for down, across, weight in NEIGHBOURS:
        y, x = row + down, column + across
        if _is_stimulated(counts, y, x):
            if not slots[y, x]:
                places[count], link[count] = y * counts.shape[1] + x, 0
                slots[y, x] = count = count + 1
            link[slots[y, x] - 1] += weight
    return count


@subroutine
def _is_stimulated(counts: Counts, row: int, column: int) -> bool:
    rows, columns = counts.shape
    return 0 <= row < rows and 0 <= column < columns and counts[row, column] > 0


# The columns at the edges come last in these, which leaves the inner loops free to vectorise.


@kernel
def _window_means(values: Float32Array, side: int, middle: int, gain: float) -> Float32Array:
    """`gain` times the mean under a 3 x 3 window with these weights, and 1 in the corners."""
    means, (rows, columns) = np.empty_like(values), values.shape
    corner = np.float32(gain / (4 + 4 * side + middle))
    weights = corner, corner * np.float32(side), corner * np.float32(middle)
    for row in range(rows):
        lines = _around(row, rows)
        for left in range(columns - 2):
            means[row, left + 1] = _weighed(values, lines, (left, left + 1, left + 2), weights)
        for edge in (0, columns - 1):
            means[row, edge] = _weighed(values, lines, _around(edge, columns), weights)
    return means


@kernel
def _modified_laplacians(band: Float32Array) -> Float32Array:
    bends, (rows, columns) = np.empty_like(band), band.shape
    for row in range(rows):
        lines = _around(row, rows)
        for left in range(columns - 2):
            bends[row, left + 1] = _bend(band, lines, (left, left + 1, left + 2))
        for edge in (0, columns - 1):
            bends[row, edge] = _bend(band, lines, _around(edge, columns))
    return bends


@kernel
def _slopes(band: Float32Array) -> Float32Array:
    slopes, (rows, columns) = np.empty_like(band), band.shape
    for row in range(rows):
        lines = _around(row, rows)
        for left in range(columns - 2):
            slopes[row, left + 1] = _slope(band, lines, (left, left + 1, left + 2))
        for edge in (0, columns - 1):
            slopes[row, edge] = _slope(band, lines, _around(edge, columns))
    return slopes


@subroutine
def _around(index: int, length: int) -> Three:
    return max(index - 1, 0), index, min(index + 1, length - 1)


@subroutine
def _weighed(
    values: Float32Array, rows: Three, columns: Three, weights: tuple[np.float32, ...]
) -> np.float32:
    (up, row, down), (left, column, right) = rows, columns
    corners = values[up, left] + values[up, right] + values[down, left] + values[down, right]
    sides = values[up, column] + values[down, column] + values[row, left] + values[row, right]
    return np.float32(weights[0] * corners + weights[1] * sides + weights[2] * values[row, column])


@subroutine
def _bend(band: Float32Array, rows: Three, columns: Three) -> np.float32:
    (up, row, down), (left, column, right) = rows, columns
    twice = band[row, column] + band[row, column]
    straight = abs(twice - band[row, left] - band[row, right])
    straight += abs(twice - band[up, column] - band[down, column])
    slanted = abs(twice - band[up, left] - band[down, right])
    slanted += abs(twice - band[up, right] - band[down, left])
    return np.float32(straight + DIAGONAL * slanted)


@subroutine
def _slope(band: Float32Array, rows: Three, columns: Three) -> np.float32:
    (_, row, down), (left, column, right) = rows, columns
    here = band[row, column]
    across, below = band[row, right] - here, band[down, column] - here
    falling, rising = DIAGONAL * (band[down, right] - here), DIAGONAL * (band[down, left] - here)
    return np.float32(np.sqrt(across**2 + below**2 + falling**2 + rising**2))
