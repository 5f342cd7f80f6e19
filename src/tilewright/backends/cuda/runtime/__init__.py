"""Compiling and launching. Exports ship `triton_versions` and `kernels`, which import no more of ours."""
