"""Files to images and back, with their axes, pixel size and place in the world."""
