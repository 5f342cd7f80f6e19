"""Adapters, buffers and pipelines."""
