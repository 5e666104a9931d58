"""Train Denoiser: fine-tuning of the shipped network on the images of a user."""
