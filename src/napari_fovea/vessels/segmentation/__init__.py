"""From an image to a mask of its vessels."""
