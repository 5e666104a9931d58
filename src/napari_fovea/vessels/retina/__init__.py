"""Arteries, veins, the optic disc and the fovea in fundus photographs, and their measurements."""
