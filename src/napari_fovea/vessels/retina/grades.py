"""What can be wrong with a photograph, and the grade that it gets for that."""

from collections.abc import Iterable
from typing import Literal

Grade = Literal["good", "doubtful", "ungradable"]

SEPARATOR = "; "

NO_RETINA = "no retinal vessels are seen: it is no fundus photograph, or far too poor a one"
HAZY = "too hazy: the vessels hardly stand out from the retina"
DARK = "too dark or noisy: the vessels hardly rise above the noise"
BLURRED = "out of focus: the vessels have no sharp walls"

SOMEWHAT_HAZY = "hazy: fine vessels may be missed"
SOMEWHAT_DARK = "dark or noisy: fine vessels may be missed"
SOMEWHAT_BLURRED = "a little out of focus: widths may be too large"
OBSCURED = "no vessels are seen in over a quarter of the field, so densities are low"
GREY = "it has no colour: check which are arteries"
ANGIOGRAM = "its vessels are bright, as in an angiogram: check which are arteries"
UNSURE = "arteries and veins are hard to tell apart: check their colours"
# A photograph with one of these is measured. Any other flag leaves its cells empty.
DOUBTS = SOMEWHAT_HAZY, SOMEWHAT_DARK, SOMEWHAT_BLURRED, OBSCURED, GREY, ANGIOGRAM, UNSURE


def reasons_of(flags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(reason for flag in flags for reason in flag.split(SEPARATOR)))


def grade_of(reasons: Iterable[str]) -> Grade:
    found = set(reasons)
    return "ungradable" if found.difference(DOUBTS) else "doubtful" if found else "good"
