"""Overlapping tiles into one picture: pairs, the global fit, shading and blending."""
