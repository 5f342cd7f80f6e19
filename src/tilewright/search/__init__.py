"""Which candidates to try, and in which order."""
