"""The cpu back end: LLVM IR for the host's features."""
