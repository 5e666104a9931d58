"""Fusion of different modalities."""
