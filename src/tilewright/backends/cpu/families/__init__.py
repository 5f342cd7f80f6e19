"""The kernel families, and what they are estimated to cost."""
