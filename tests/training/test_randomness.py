from itertools import count

import torch

from napari_fovea.training.randomness import ExamplePool, flipped


def test_layers_are_flipped_together_in_all_eight_ways():
    torch.manual_seed(0)
    image = torch.arange(4.0).view(1, 1, 2, 2).expand(200, -1, -1, -1)
    moved, label = flipped(image, 2 * image)
    assert torch.equal(label, 2 * moved)
    assert len(moved.flatten(1).unique(dim=0)) == 8


def test_a_pool_replaces_its_oldest_lot_and_keeps_rows_together():
    torch.manual_seed(0)
    numbers = count()

    def lot():
        values = torch.full((2,), next(numbers))
        return values, -values

    pool = ExamplePool(lot, 3)
    pool.renew()
    values, negatives = pool.draw(100)
    assert set(values.tolist()) == {1, 2, 3}
    assert torch.equal(negatives, -values)
