"""Trilu."""
