"""The steps of Segment Retina."""
