"""What every operation shares: images, parameters, the block driver, filters, inference."""
