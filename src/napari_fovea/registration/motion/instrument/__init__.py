"""What the instrument adds to a movie, and the drift that this can hide."""
