"""WGSL, from pure functions."""
