"""Kernels for torch and Triton alone."""
