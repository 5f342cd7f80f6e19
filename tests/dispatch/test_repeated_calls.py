"""A call that is like an earlier one takes a short cut. One that only seems so must not."""

import sys
import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from tilewright.dispatch.launcher import Launcher

RANDOM = np.random.default_rng(0)


def numbers(*shape, dtype=np.float32):
    return RANDOM.integers(-9, 10, shape).astype(dtype)


def repeated(call):
    return [call() for _ in range(4)][-1]


def shifted(x, count):
    memory = np.zeros(x.nbytes + 32, np.uint8)
    moved = memory[-memory.ctypes.data % 16 + count :][: x.nbytes].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("has_out", [False, True])
def test_the_short_cut_reads_each_calls_own_arrays_and_numbers(monkeypatch, packed, has_out):
    def check(alpha):
        a, b, c, out = numbers(5, 8), numbers(8, 12), numbers(12), numbers(5, 12) if has_out else None
        result = tw.gemm(a, tw.pack(b) if packed else b, c, alpha=alpha, beta=-alpha, out=out)
        assert np.array_equal(result, alpha * (a @ b - c))
        assert out is None or result is out

    repeated(lambda: check(2.0))
    monkeypatch.setattr(Launcher, "run", lambda *call, **more: pytest.fail("the long way"))
    check(-3.0)


@pytest.mark.parametrize(
    "like",
    [
        lambda x: x.T.copy().T,
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: shifted(x, 4),
        lambda x: shifted(x, 1),
        lambda x: x.view(type("Subclass", (np.ndarray,), {})),
    ],
)
def test_other_layouts_of_one_shape_are_told_apart(like):
    a, b, out = numbers(16, 16), numbers(16, 16), numbers(16, 16)
    for each in ((a, b, out), (like(a), b, out), (a, like(b), out), (a, b, like(out))):
        for _ in range(4):
            each[2][...] = 0
            assert np.array_equal(tw.matmul(*each[:2], out=each[2]), a @ b)


def test_types_of_one_size_and_roles_of_one_layout_are_told_apart():
    a, b, zero = numbers(4, 8, dtype=np.int8), numbers(8, 4, dtype=np.int8), np.array([3], np.int8)
    wide_a, wide_b = a.astype(int), b.astype(int)
    assert np.array_equal(repeated(lambda: tw.matmul_integer(a, b)), wide_a @ wide_b)
    assert np.array_equal(repeated(lambda: tw.matmul_integer(a.view(np.uint8), b)), wide_a % 256 @ wide_b)
    assert np.array_equal(repeated(lambda: tw.matmul_integer(a, b, zero)), (wide_a - 3) @ wide_b)
    assert np.array_equal(repeated(lambda: tw.matmul_integer(a, b, None, zero)), wide_a @ (wide_b - 3))
    for each in (b, b.view(np.uint8), b[:, :3]):
        packed = tw.pack(each)
        assert np.array_equal(repeated(lambda b=packed: tw.matmul_integer(a, b)), wide_a @ each.astype(int))


@pytest.mark.parametrize("start", [0, 4, 4092, 4096, 4100, 8188, 8192])
def test_out_may_come_to_overlap_an_input(start):
    memory, b = numbers(5 * 4096), numbers(64, 64)
    a, apart, out = (memory[first : first + 4096].reshape(64, 64) for first in (4096, 4 * 4096, start))
    wanted = repeated(lambda: tw.matmul(a, b, out=apart)).copy()
    assert np.array_equal(wanted, a @ b)
    assert np.array_equal(tw.matmul(a, b, out=out), wanted)


def test_what_a_first_call_refuses_a_later_one_does():
    a, out = numbers(4, 4), numbers(4, 4)
    repeated(lambda: tw.gemm(a, a, out=out))
    repeated(lambda: tw.trilu(a, 1, out=out))
    for _ in range(4):
        with pytest.raises(tw.InputError, match="must be an integer"):
            tw.trilu(a, 1.5, out=out)
        with pytest.raises(tw.InputError, match="trans_a"):
            tw.gemm(a, a, trans_a=[], out=out)
    out.flags.writeable = False
    with pytest.raises(tw.InputError, match="read-only"):
        tw.gemm(a, a, out=out)


@pytest.mark.parametrize("k", [-1, 2**61, 2**63 - 1, -(2**63), 2**64 - 1, -(2**70)])
def test_a_later_diagonal_may_be_any_integer(k):
    x = numbers(6, 6)
    repeated(lambda: tw.trilu(x, 1))
    assert np.array_equal(tw.trilu(x, k), np.triu(x, max(-6, min(k, 6))))


def test_an_array_may_have_as_many_axes_as_numpy_allows():
    x, out = (numbers(*[1] * 62, 3, 3) for _ in range(2))
    assert np.array_equal(repeated(lambda: tw.trilu(x, out=out)).reshape(3, 3), np.triu(x.reshape(3, 3)))


def test_repeated_calls_hold_on_to_nothing():
    a, out, alpha = numbers(4, 4), numbers(4, 4), RANDOM.random()
    repeated(lambda: tw.gemm(a, a, alpha=alpha, out=out))
    counts = list(map(sys.getrefcount, (a, out, alpha)))
    tracemalloc.start()
    for _ in range(2000):
        tw.gemm(a, a, alpha=alpha, out=out)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 8000
    assert list(map(sys.getrefcount, (a, out, alpha))) == counts
