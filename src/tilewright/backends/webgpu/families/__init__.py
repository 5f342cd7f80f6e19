"""The kernel families: their spaces, limits and estimates."""
