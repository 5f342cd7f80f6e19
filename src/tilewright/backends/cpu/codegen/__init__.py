"""Writing LLVM IR, and compiling it."""
