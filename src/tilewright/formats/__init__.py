"""Readers that turn users' files into cases."""
