"""The routines of a Gemm."""
