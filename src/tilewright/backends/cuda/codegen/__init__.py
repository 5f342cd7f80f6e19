"""From a problem and a config to launches, and from those to Triton."""
