"""How often Register is right, whether it knows, and what each of its rules is worth.

python benchmarks/register_accuracy.py [--data DATA] [--without RULE] [--only WORD ...]

The simulated pairs need no data. DATA holds `register/` with `landmarks`, `scans` and `volumes`.
`--without` switches one rule off: a rule stays only if the table is worse without it.
"""

import argparse
import time
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from register_cases import REAL, SIMULATED

import napari_fovea as fovea

# For each rule: a module of `registration`, and the values that switch the rule off there.
RULES = {
    "significance": ("linear.verdict", {"SIGNIFICANT": {2: 0, 3: 0}, "NEARBY_SIGNIFICANT": 0}),
    "rivals": ("linear.verdict", {"TIE": 9, "NEARBY_TIE": 9}),
    "marks": ("alignment", {"without_marks": lambda pair, pose: None}),
    "rim": ("alignment", {"without_rim": lambda pyramid: pyramid}),
    "richer-model": ("linear.final_refinement", {"CLEAR_GAIN": np.inf}),
    "deformation": ("alignment", {"checked": lambda *given: (0.0, True)}),
    "equalising": ("register", {"equalised": lambda values: values}),
}


def outcome(trial):
    start = time.process_time()
    result = fovea.register(trial.fixed, trial.moving, **trial.settings)
    spent, miss = time.process_time() - start, np.nan
    if trial.targets is not None:
        misses = result.transform.map_points(trial.points) - trial.targets
        miss = np.linalg.norm(misses, axis=1).mean()
    is_right = bool(miss < trial.within)
    return {
        "pairs": 1,
        "right, reliable": is_right and result.reliable,
        "right, doubtful": is_right and not result.reliable,
        "wrong, doubtful": not is_right and not result.reliable,
        "WRONG, RELIABLE": not is_right and result.reliable,
        "error": miss,
        "stated": result.error,
        "CPU s": spent,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--without", choices=RULES)
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of families")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    families = {family.__name__: family for family in SIMULATED}
    if options.data:
        root = options.data / "register"
        families |= {family.__name__: partial(family, root=root) for family in REAL}
    with ExitStack() as patches:
        if options.without:
            module, values = RULES[options.without]
            target = import_module(f"napari_fovea.registration.{module}")
            patches.enter_context(patch.multiple(target, **values))
        rows = [
            {"family": name.replace("_", " "), **outcome(trial)}
            for name, family in families.items()
            if any(word in name for word in options.only)
            for trial in family(np.random.default_rng(options.seed))
        ]
    groups, medians = pd.DataFrame(rows).groupby("family", sort=False), ["error", "stated", "CPU s"]
    table = groups.sum().drop(columns=medians).join(groups[medians].median().round(2))
    print(table.to_string())


if __name__ == "__main__":
    main()
