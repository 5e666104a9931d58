from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from vessel_phantoms import line, tubes

from napari_fovea import InputError
from napari_fovea.vessels.retina.correction import switched_segment
from napari_fovea.vessels.retina.labels import ARTERY, CROSSING, VEIN
from napari_fovea.vessels.retina.segmentation.classes import _most_likely, classify

SHAPE = (160, 240)
FIELD = np.ones(SHAPE, bool)
ACROSS = tubes([line((80, 10), (80, 230))], 3.5, SHAPE)


def classified(vessels, logits):
    return classify(vessels, FIELD, np.asarray(logits, np.float32), vessels)


def switched(labels, place):
    pixels, values = switched_segment(labels, place)
    labels = labels.copy()
    labels[*pixels.T] = values
    return labels


@given(st.integers(0, 1000))
def test_on_a_tree_the_classes_are_the_best_of_all_labellings(seed):
    rng = np.random.default_rng(seed)
    evidence = rng.normal(0, 5, 7)
    edges = np.column_stack([range(1, 7), rng.integers(range(1, 7)), rng.integers(-6, 6, 6)])

    def cost(is_artery):
        parted = is_artery[edges[:, 0]] != is_artery[edges[:, 1]]
        return edges[parted, 2].sum() - evidence[is_artery].sum()

    best = min(cost(np.array(choice)) for choice in product([False, True], repeat=7))
    assert cost(_most_likely(evidence, edges)) == pytest.approx(best)


def test_a_class_does_not_flicker_along_a_vessel(rng):
    logits = rng.normal(1, 2, SHAPE)
    logits[:, 100:120] = -3
    assert set(classified(ACROSS, logits)[ACROSS]) == {ARTERY}


def test_an_artery_and_a_vein_that_meet_end_to_end_keep_their_classes():
    labels = classified(ACROSS, np.where(np.indices(SHAPE)[1] < 120, 3, -3))
    assert (set(labels[80, 12:112]), set(labels[80, 128:228])) == ({ARTERY}, {VEIN})


@pytest.mark.parametrize("degrees", [90, 55, 35])
def test_a_crossing_belongs_to_both_and_carries_each_class_over(degrees):
    step = 75 * np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    vein = tubes([line(np.subtract((80, 120), step), np.add((80, 120), step))], 4, SHAPE)
    logits = np.where(ACROSS, 3.0, -3.0)
    logits[85:][vein[85:]] = 0.2  # Beyond the crossing, the network cannot tell.
    labels = classified(ACROSS | vein, logits)
    assert labels[80, 120] == CROSSING
    assert np.mean((labels == ARTERY * ACROSS + VEIN * vein)[ACROSS | vein]) > 0.95


def test_vessels_side_by_side_stay_two():
    vein = np.roll(ACROSS, 7, axis=0)
    labels = classified(ACROSS | vein, np.where(ACROSS, 3, -3))
    assert (labels == ARTERY * ACROSS + VEIN * vein).all()


def test_a_click_changes_one_branch_and_a_second_changes_it_back():
    branch = tubes([line((80, 120), (15, 170))], 2.5, SHAPE)
    labels = (ACROSS | branch).astype(np.uint8)
    changed = switched(labels, (40, 151))
    assert set(changed[:72][branch[:72]]) == {VEIN}
    assert (changed[ACROSS] & ARTERY).all()
    assert (switched(changed, (40, 151)) == labels).all()


def test_a_click_follows_a_vessel_through_a_crossing():
    vein = tubes([line((10, 100), (150, 140))], 4, SHAPE)
    labels = (ARTERY * ACROSS + VEIN * vein).astype(np.uint8)
    assert (switched(labels, (80, 30)) == VEIN * (ACROSS | vein)).all()
    assert (switched(labels, (30, 30)) == labels).all()
    with pytest.raises(InputError, match="crossing"):
        switched(labels, (80, 120))
