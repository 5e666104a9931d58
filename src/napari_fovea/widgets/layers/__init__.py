"""Layers as images, and results as layers."""
