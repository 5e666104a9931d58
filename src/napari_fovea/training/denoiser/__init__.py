"""The denoising network, its two losses, its training run, and fine-tuning."""
