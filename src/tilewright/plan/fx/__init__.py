"""Our operators in the graphs of PyTorch models. Importing any of this imports torch."""
