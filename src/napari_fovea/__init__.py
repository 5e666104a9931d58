"""Fuse, register, denoise and segment vessels. Names load on use, so napari starts no slower."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
