"""WGSL kernels for any GPU, run through wgpu or Dawn."""
