"""What can be wrong with a photograph, and the grade that it gets for that."""

from collections.abc import Iterable
from typing import Literal

Grade = Literal["good", "doubtful", "ungradable"]

SEPARATOR = "; "

NO_RETINA = "no retina is seen: give a photograph of the fundus"
HAZY = "too hazy: the vessels hardly stand out from the retina"
DARK = "too dark or noisy: the vessels hardly rise above the noise"
BLURRED = "out of focus: the vessels have no sharp walls"

OBSCURED = "no vessels are seen in over a quarter of the field, so densities are low"
ANGIOGRAM = "its vessels are bright, as in an angiogram: check which are arteries"
UNSURE = "arteries and veins are hard to tell apart: check their colours"
# A photograph with one of these is measured. Any other flag leaves its cells empty.
DOUBTS = OBSCURED, ANGIOGRAM, UNSURE


def reasons_of(flags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(reason for flag in flags for reason in flag.split(SEPARATOR)))


def grade_of(reasons: Iterable[str]) -> Grade:
    found = set(reasons)
    return "ungradable" if found.difference(DOUBTS) else "doubtful" if found else "good"
