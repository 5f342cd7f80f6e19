"""Generate, check, tune and call kernels for Gemm, MatMul, MatMulInteger and Trilu."""
