"""The working copies of two images, and the metrics that compare them."""
