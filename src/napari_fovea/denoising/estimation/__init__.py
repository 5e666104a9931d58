"""Measuring a channel's noise from a sample of its pixels."""
