"""The search for a linear pose, its refinement, and the verdict on it."""
