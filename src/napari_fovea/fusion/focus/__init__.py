"""Focus stacks: aligning the slices, and choosing the sharpest at each pixel."""
