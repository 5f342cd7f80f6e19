"""The cuda back end: Triton kernels on torch tensors."""
