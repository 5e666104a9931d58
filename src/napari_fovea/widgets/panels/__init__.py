"""A module for each widget."""
