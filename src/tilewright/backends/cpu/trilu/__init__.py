"""The routines of Trilu."""
