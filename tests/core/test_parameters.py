from typing import Annotated, Literal

import pytest
from annotated_types import Interval

from napari_fovea import InputError
from napari_fovea.core.image import ImageLike
from napari_fovea.core.parameters import Display, operation, parameters


@operation
def sharpen(
    image: ImageLike,
    amount: Annotated[float | None, Interval(ge=0, le=2), Display(step=0.1)] = None,
    mode: Literal["soft", "hard"] = "soft",
    passes: Annotated[int, Interval(ge=1), Display(advanced=True)] = 1,
    band: tuple[float, float] = (0, 1),
    clip: bool = True,
):
    """Sharpen.

    Parameters
    ----------
    amount
        How much,
        in all.
    """
    return amount


def test_records_come_from_the_signature_and_docstring():
    records = parameters(sharpen)
    kinds = [record.kind for record in records.values()]
    assert kinds == ["data", "number", "choice", "whole", "pair", "flag"]
    amount = records["amount"]
    assert (amount.minimum, amount.maximum, amount.optional) == (0, 2, True)
    assert (amount.help, amount.display.step) == ("How much, in all.", 0.1)
    assert records["passes"].display.advanced
    assert sharpen(None, 1.5) == 1.5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"amount": 3}, "amount must be a number, at least 0 and at most 2, not 3"),
        ({"amount": float("nan")}, "amount must be a number"),
        ({"amount": True}, "amount must be a number"),
        ({"passes": True}, "a whole number"),
        ({"band": (False, True)}, "two numbers"),
        ({"mode": "sotf"}, "one of soft, hard"),
        ({"passes": 1.5}, "a whole number, at least 1"),
        ({"passes": None}, "a whole number"),
        ({"band": (2, 1)}, "the lower first"),
        ({"clip": "no"}, "True or False"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(InputError, match=message):
        sharpen(None, **setting)
