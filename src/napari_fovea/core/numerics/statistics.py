"""Statistics for inner loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def median(values: NDArray[Any]) -> float:
    """Of values without NaN, and NaN for no values. NumPy's is several times slower."""
    if not values.size:
        return np.nan
    middle = values.size // 2
    ordered = np.partition(values, middle, axis=None)
    upper = float(ordered[middle])
    return upper if values.size % 2 else (float(ordered[:middle].max()) + upper) / 2
