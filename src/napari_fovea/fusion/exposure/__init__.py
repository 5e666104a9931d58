"""Exposure brackets: lining the frames up, and mixing them."""
