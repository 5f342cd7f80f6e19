"""The public functions against NumPy: each operator with all of its attributes."""

import itertools

import numpy as np
import pytest
from conformance.target import FLOATS, data, equal_to, near_product, same_bits_as

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy
from tilewright.problem.dtypes import DTYPES

M, N, K = 13, 21, 35
PAIRS = list(itertools.product(("uint8", "int8"), repeat=2))
BATCHES = [
    ((3, M, K), (3, K, N)),
    ((2, 3, M, K), (K, N)),
    ((M, K), (2, K, N)),
    ((2, 1, M, K), (3, K, N)),
    ((K,), (2, K, N)),
    ((2, M, K), (K,)),
    ((K,), (K,)),
]


def exact(a, b, a_zero=0, b_zero=0):
    return equal_to(
        np.asarray((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product((False, True), repeat=2)))
def test_gemm(target, dtype, trans_a, trans_b):
    a, b, c = data(dtype, M, K), data(dtype, K, N), data(dtype, N)
    stored = (a.T.copy() if trans_a else a), (b.T.copy() if trans_b else b)
    # 0.1 tells a float64 factor from a float32 one.
    for alpha, beta in ((1, 1), (0.1, -2.3), (0, 0.5), (-3, 0)):
        result = target.call("gemm", *stored, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b)
        near_product(a, b, c, alpha, beta)(result)


@pytest.mark.parametrize("bias", [(2, 1, 1), (2, M, N), (M, 1)], ids=str)
def test_gemm_takes_a_of_any_rank(target, bias):
    a, b, c = data("float32", 2, K, M), data("float32", K, N), data("float32", *bias)
    near_product(a.swapaxes(1, 2), b, c)(target.call("gemm", a, b, c, trans_a=True))


@pytest.mark.parametrize("shapes", BATCHES, ids=str)
def test_batches_and_vectors(target, shapes):
    a, b = (data("float32", *shape, seed=seed) for seed, shape in enumerate(shapes))
    near_product(a, b)(target.call("matmul", a, b))
    a, b = data("uint8", *shapes[0]), data("int8", *shapes[1])
    exact(a, b, 200, -7)(target.call("matmul_integer", a, b, 200, -7))


@pytest.mark.parametrize(("a_type", "b_type"), PAIRS)
@pytest.mark.parametrize(
    "zeros", [(None, None), ((), (1,)), ((M,), None), (None, (N,)), ((2, M, 1), (2, 1, N))], ids=str
)
def test_matmul_integer(target, a_type, b_type, zeros):
    a, b = data(a_type, 2, M, K), data(b_type, 2, K, N)
    a_zero, b_zero = (
        None if s is None else data(t, *s) for t, s in zip((a_type, b_type), zeros, strict=True)
    )
    per_row = 0 if a_zero is None else a_zero[:, None] if a_zero.ndim == 1 else a_zero
    exact(a, b, per_row, 0 if b_zero is None else b_zero)(target.call("matmul_integer", a, b, a_zero, b_zero))


@pytest.mark.parametrize("dtype", DTYPES)
def test_trilu(target, dtype):
    raw = data("uint8", 2, 5, 7 * DTYPES[dtype].size)
    x = (raw & 1 if dtype == "bool" else raw).view(dtype)
    for k in (-5, -4, -1, 0, 2, 6, 7):
        same_bits_as(np.triu(x, k))(target.call("trilu", x, k))
        same_bits_as(np.tril(x, k))(target.call("trilu", x, k, upper=False))


@pytest.mark.parametrize(("m", "n", "k"), [(0, N, K), (M, 0, K), (M, N, 0)])
def test_empty_sizes(target, m, n, k):
    a, b = data("float16", m, k), data("float16", k, n)
    equal_to(np.zeros((m, n), np.float16))(target.call("matmul", a, b))
    equal_to(np.zeros((m, n), np.float16))(target.call("matmul", a, target.pack(b)))
    equal_to(np.zeros((m, n), np.int32))(
        target.call("matmul_integer", data("uint8", m, k), data("int8", k, n), 3, 4)
    )
    assert target.call("trilu", data("float32", m, n, k)).shape == (m, n, k)


def test_views(target):
    big_a, big_b, big_out = data("float32", 40, 80), data("float32", 50, 40), np.zeros((30, 30), np.float32)
    a, b, out = (target.native(x.copy()) for x in (big_a, big_b, big_out))
    target.call("matmul", a[1:27:2, 3:73:2], b[2:23, 1:36].T, out=out[5:26, 2:15].T)
    written = as_numpy(out)
    near_product(big_a[1:27:2, 3:73:2], big_b[2:23, 1:36].T)(written[5:26, 2:15].T)
    written[5:26, 2:15] = 0
    assert not written.any()


@pytest.mark.in_process
def test_host_arrays_come_back_as_host_arrays(target):
    a, b, out = data("float32", M, K), data("float32", K, N), np.empty((M, N), np.float32)
    near_product(a, b)(tw.matmul(a, b, backend=target.name))
    assert tw.matmul(a, b, out=out, backend=target.name) is out
    near_product(a, b)(out)


@pytest.mark.in_process
def test_out_may_be_an_input(target):
    a, b, c = data("float32", N, N), data("float32", N, N, seed=1), data("float32", N, N, seed=2)
    for reused in (0, 1, 2):
        operands = [target.native(x.copy()) for x in (a, b, c)]
        tw.gemm(*operands, beta=2.0, out=operands[reused], backend=target.name)
        near_product(a, b, c, beta=2.0)(as_numpy(operands[reused]))
    x = target.native(a.copy())
    equal_to(np.triu(a, 1))(as_numpy(tw.trilu(x, 1, out=x, backend=target.name)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_packed_floats(target, dtype):
    weights, c = data(dtype, N, K), data(dtype, N)
    source = target.native(weights.copy())
    packed = target.pack(source, trans_b=True)
    source[...] = 0  # The packed operand owns its data.
    for rows, trans_b in ((M, True), (M, False), (1, False)):
        a = data(dtype, rows, K)
        near_product(a, weights.T, c)(target.call("gemm", a, packed, c, trans_b=trans_b))


@pytest.mark.parametrize("shapes", [BATCHES[1], BATCHES[3], BATCHES[5]], ids=str)
def test_packed_batches_and_vectors(target, shapes):
    a, b = data("float32", *shapes[0]), data("float32", *shapes[1])
    near_product(a, b)(target.call("matmul", a, target.pack(target.native(b))))
    a, b = data("int8", *shapes[0]), data("uint8", *shapes[1])
    exact(a, b, -100, 9)(target.call("matmul_integer", a, target.pack(b), -100, 9))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_packing_reads_strided_transposed_and_repeated_matrices(target, dtype):
    a, stored = data(dtype, 2, 3, M, K), target.native(data(dtype, 3, 2 * N, K + 5))
    views = [stored[:, ::2, 1 : K + 1].swapaxes(1, 2), stored[:1, :3, :K].swapaxes(1, 2)]
    expand = (lambda x, shape: x.expand(shape)) if target.holds_tensors else np.broadcast_to
    for b in (views[0], expand(views[1], (3, K, 3))):
        function, judge = ("matmul_integer", exact) if dtype == "int8" else ("matmul", near_product)
        judge(a, as_numpy(b))(target.call(function, a, target.pack(b)))


def test_tf32_is_close(target):
    a, b = data("float32", M, K), data("float32", K, N)
    error = np.linalg.norm(target.call("matmul", a, b, precision="tf32") - a @ b)
    assert error < 2e-3 * np.linalg.norm(a @ b)


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [
        ("float32", 3, 20, 1500),
        pytest.param("float32", 70, 200, 9000, marks=pytest.mark.large),
        pytest.param("float16", 16, 256, 8192, marks=pytest.mark.large),
    ],
)
def test_the_same_call_gives_the_same_bits(target, dtype, m, n, k):
    repeats = 1 if target.device.emulated else 5
    for name, call in target.kernels("matmul", data(dtype, m, k), data(dtype, k, n)):
        first = as_numpy(call()).tobytes()
        assert all(as_numpy(call()).tobytes() == first for _ in range(repeats)), name
