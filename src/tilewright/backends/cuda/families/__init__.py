"""The kernel families of the cuda back end."""
