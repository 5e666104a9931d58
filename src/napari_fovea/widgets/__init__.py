"""The napari side: layers to images and back, one shared panel, and a module for each widget."""
