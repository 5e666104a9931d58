"""Measures of how well a fusion keeps its sources."""
