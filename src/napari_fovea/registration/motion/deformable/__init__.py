"""Tissue and sections that bend."""
