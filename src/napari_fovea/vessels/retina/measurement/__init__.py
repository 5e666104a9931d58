"""The steps of Measure Retina."""
