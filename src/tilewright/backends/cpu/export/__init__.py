"""Kernels for C."""
