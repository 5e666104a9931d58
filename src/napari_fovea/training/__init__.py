"""PyTorch: the networks, their losses, and the runs that make the shipped weights."""
