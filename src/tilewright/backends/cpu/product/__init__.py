"""Gemm, MatMul and MatMulInteger: one loop nest, and the routines that it calls."""
