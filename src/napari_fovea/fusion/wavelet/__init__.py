"""Wavelet fusion after Guo, Li and Chai 2010."""
