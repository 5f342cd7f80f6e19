"""A model's operators, tuned together."""
