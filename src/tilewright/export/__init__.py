"""Kernels that run without Tilewright, and winners in an input's own format."""
