"""Deformations on top of a linear pose."""
