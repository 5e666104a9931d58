"""Filters, resizing, warping and maps between coordinates."""
