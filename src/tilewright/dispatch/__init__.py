"""Choosing and calling a kernel for an operator call."""
