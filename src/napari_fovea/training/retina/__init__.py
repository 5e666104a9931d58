"""The retinal network, and the run that trains it."""
