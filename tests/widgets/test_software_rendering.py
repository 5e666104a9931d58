from types import SimpleNamespace

import pytest
from vispy.gloo import gl
from vispy.gloo.glir import GlirProgram

from napari_fovea.widgets.base.software_rendering import spare_shader_programs


@pytest.mark.parametrize(("renderer", "freed"), [("llvmpipe (LLVM 15.0.6)", []), ("Radeon", [7])])
def test_programs_are_kept_only_under_mesas_software_renderer(monkeypatch, renderer, freed):
    deleted = []
    monkeypatch.setattr(gl, "glGetParameter", lambda _: renderer)
    monkeypatch.setattr(gl, "glDeleteProgram", deleted.append)
    spare_shader_programs()
    GlirProgram.delete(SimpleNamespace(_handle=7))
    assert deleted == freed
