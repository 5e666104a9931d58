"""Registration, template matching and drift correction."""
