"""Descriptions of GPUs that need not be present, and problems to generate kernels for."""

from tilewright.backends.cuda.runtime.devices import features_of
from tilewright.kernel.device import Device
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def _gpu(name, architecture, units, shared_bytes):
    features = features_of(architecture)
    return Device("cuda", 0, name, architecture, "", "", units, 1 << 35, (40 << 20,), shared_bytes, features)


H100 = _gpu("H100", "sm_90", 132, 232448)
GPUS = {
    gpu.architecture: gpu
    for gpu in (
        H100,
        _gpu("T4", "sm_75", 40, 65536),
        _gpu("A100", "sm_80", 108, 166912),
        _gpu("B200", "sm_100", 148, 232448),
        _gpu("RTX 5090", "sm_120", 170, 101376),
        _gpu("MI250", "gfx90a", 104, 65536),
        _gpu("MI300X", "gfx942", 304, 65536),
    )
}


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def gemm(dtype, m, n, k, *, trans_b=True, bias=False, **more):
    b = dense(dtype, n, k) if trans_b else dense(dtype, k, n)
    addend = dense(dtype, n) if bias else None
    return lower(Signature("Gemm", dense(dtype, m, k), b, addend, trans_b=trans_b, **more)).problem


def shared_left(batch, m, n, k):
    return lower(Signature("MatMul", dense("f32", m, k), dense("f32", batch, k, n))).problem


def quantised(m, n, k, **more):
    zeros = {"a_zero": dense("u8"), "b_zero": dense("s8", n)}
    return lower(Signature("MatMulInteger", dense("u8", m, k), dense("s8", k, n), **zeros, **more)).problem


def trilu(dtype, *shape):
    return lower(Signature("Trilu", dense(dtype, *shape))).problem
