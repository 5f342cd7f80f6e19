"""Calls on torch tensors: their memory, and the ops through which they keep to PyTorch's rules."""
