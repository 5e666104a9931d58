"""Motion through a movie, or through a series of sections."""
