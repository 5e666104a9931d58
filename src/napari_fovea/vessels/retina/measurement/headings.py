"""A column's name in words, with its unit."""

import re

IN_WORLD_UNITS = r"crae|crve|width|length|disc_diameter|disc_to_fovea|(disc_|fovea_)?[yx]"
WORDS = {
    **{name: name.upper() for name in ("crae", "crve", "avr")},
    "_zone_b": ", zone B",
    "_zone_c": ", zone C",
    "zone_b": "zone B",
    "zone_c": "zone C",
    "_field": ", field",
    "_dd": " (DD)",
    "_nominal_um": " (µm, nominal)",
    "branching_angle": "angle (°)",
    "fractal_dimension": "fractal dim.",
    "_": " ",
}


def heading_of(column: str, unit: str) -> str:
    heading = column
    for part, words in WORDS.items():
        heading = heading.replace(part, words)
    return f"{heading} ({unit})" if re.fullmatch(IN_WORLD_UNITS, column) else heading
