"""PyTorch: the denoising network, its losses, and the run that makes the shipped weights."""
