"""Tensile configs: column-major problems, their sizes, and a space of kernels."""
