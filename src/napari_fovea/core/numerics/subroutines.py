"""The parts that kernels are built from."""

from numba.extending import register_jitable

from napari_fovea.core.execution.parallel import FAST_MATH, Function


def subroutine(function: Function) -> Function:
    """Compile `function` into the kernels that call it. It must make no array.

    That is quicker than making it a kernel, which needs an entry from Python. Called from Python,
    it stays a plain function.
    """
    options = {"fastmath": FAST_MATH, "error_model": "numpy", "forceinline": True, "_nrt": False}
    return register_jitable(**options)(function)
