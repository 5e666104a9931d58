"""The values in a retina's mask, and their customary colours."""

import numpy as np
from numpy.typing import NDArray

RetinaLabels = NDArray[np.uint8]

# Bits, so that a crossing belongs to both.
ARTERY, VEIN, CROSSING = 1, 2, 3
KINDS = {ARTERY: "artery", VEIN: "vein"}

COLOURS = {ARTERY: "#ff1a1a", VEIN: "#1a66ff", CROSSING: "#00e000"}
DISC_COLOUR, FOVEA_COLOUR, ZONE_COLOUR = "#ffe100", "#00ffe1", "#ffffff"
MEASURED_COLOURS = {ARTERY: "#ffd0d0", VEIN: "#b0ecff"}

NOTICE = "For research only: this is not a diagnostic device."
