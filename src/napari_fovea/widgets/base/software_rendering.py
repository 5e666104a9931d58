"""A guard against a crash in Mesa's software renderer, which remote desktops often use."""

from functools import cache

from vispy.gloo import gl
from vispy.gloo.glir import GlirProgram


@cache
def spare_shader_programs() -> None:
    """Under llvmpipe, never free a shader program: the next draw can then end the process.

    Removing any layer risks that, and the preview removes layers unasked. A program is small.
    """
    free = GlirProgram.delete

    def delete(program: GlirProgram) -> None:
        if "llvmpipe" not in gl.glGetParameter(gl.GL_RENDERER):
            free(program)

    GlirProgram.delete = delete
