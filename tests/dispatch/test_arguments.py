"""What the public functions accept, and what they say of the rest."""

import subprocess
import sys
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw

A = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
B = np.arange(20, dtype=np.float32).reshape(4, 5) % 7
SQUARE = np.arange(16, dtype=np.float32).reshape(4, 4)
U8, S8 = np.abs(A).astype(np.uint8), B.astype(np.int8)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda":
        pytest.importorskip("triton")
    return request.param


def backwards(x):
    return x[::-1, ::-1].copy()[::-1, ::-1]


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def off_by_a_byte(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def record_field(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", np.uint8)])
    records["value"] = x
    return records["value"]


def subclass(x):
    return x.copy().view(np.recarray)


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


WRITABLE = [backwards, byte_swapped, off_by_a_byte, record_field, subclass]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("disguise", [*WRITABLE, read_only])
def test_awkward_inputs(backend, disguise):
    for _ in range(2):
        np.testing.assert_array_equal(
            tw.matmul(disguise(A), disguise(B), backend=backend), A @ B, strict=True
        )
        np.testing.assert_array_equal(tw.trilu(disguise(A), backend=backend), np.triu(A), strict=True)


@pytest.mark.parametrize("disguise", WRITABLE)
def test_awkward_outputs(backend, disguise):
    out = disguise(np.zeros((3, 5), np.float32))
    assert tw.matmul(A, B, out=out, backend=backend) is out
    np.testing.assert_array_equal(out, A @ B)
    with pytest.raises(tw.InputError, match=r"out is float32 \[3, 5\], but the result is float32 \[3, 4\]"):
        tw.trilu(A, out=out, backend=backend)


def test_broadcast_inputs(backend):
    rows = np.broadcast_to(A[0], (3, 4))
    np.testing.assert_array_equal(tw.matmul(rows, B, backend=backend), rows @ B)


def test_a_warm_call_still_sees_overlap_and_read_only_outputs():
    memory = np.arange(64, dtype=np.float32)

    def square_at(offset):
        return memory[offset : offset + 16].reshape(4, 4)

    for offset in (48, 4, 28, 16, 0):
        x = square_at(16).copy()
        np.testing.assert_array_equal(
            tw.matmul(square_at(16), SQUARE % 2, out=square_at(offset)), x @ (SQUARE % 2)
        )
        x = square_at(16).copy()
        np.testing.assert_array_equal(tw.trilu(square_at(16), out=square_at(offset)), np.triu(x))
    frozen = square_at(48)
    frozen.flags.writeable = False
    with pytest.raises(tw.InputError, match="read-only"):
        tw.matmul(square_at(16), SQUARE, out=frozen)
    with pytest.raises(tw.InputError, match="read-only"):
        tw.trilu(square_at(16), out=frozen)


def test_numbers_and_lists(backend):
    for c in (2, 2.0, np.float64(2), [2] * 5):
        np.testing.assert_array_equal(tw.gemm(A, B, c, backend=backend), A @ B + 2, strict=True)
    for alpha in (2, np.int8(2), ml_dtypes.bfloat16(2), np.array([[2.0]]), Fraction(2)):
        np.testing.assert_array_equal(tw.gemm(A, B, 0, alpha=alpha, backend=backend), 2 * A @ B)
    expected = (U8.astype(np.int32) - [[0], [128], [255]]) @ (S8.astype(np.int32) + 128)
    np.testing.assert_array_equal(tw.matmul_integer(U8, S8, [0, 128, 255], -128, backend=backend), expected)
    assert tw.trilu([[1, 2], [3, 4]], np.uint8(1), upper=0, backend=backend).tolist() == [[1, 2], [3, 4]]


def test_tensors_give_tensors(torch, backend):
    for dtype in (torch.float32, torch.bfloat16):
        a, b = torch.tensor(A, dtype=dtype), torch.nn.Parameter(torch.tensor(B, dtype=dtype))
        result = tw.gemm(a, b, alpha=torch.tensor(2), backend=backend)
        assert (result.dtype, result.device, result.requires_grad) == (dtype, a.device, True)
        assert torch.equal(result, 2 * a @ b)
    unsigned = torch.tensor(U8).to(torch.uint32)
    assert tw.trilu(unsigned, backend=backend).tolist() == np.triu(U8).tolist()


def test_lazily_conjugated_and_negated_tensors(torch, backend):
    z = torch.complex(torch.tensor(A), torch.tensor(A + 1))
    for x in (z, z.conj(), z.imag, z.conj().imag):
        assert torch.equal(tw.trilu(x, backend=backend), torch.triu(x))
    for out, x in ((torch.empty_like(z).conj(), z), (torch.empty_like(z).conj().imag, z.real)):
        assert tw.trilu(x, out=out, backend=backend) is out
        assert torch.equal(out, torch.triu(x))


def test_a_packed_operand_decides_the_back_end(backend):
    packed = tw.pack(B, backend=backend)
    np.testing.assert_array_equal(tw.matmul(A, packed), A @ B, strict=True)
    if backend != "cpu":
        with pytest.raises(tw.InputError, match="b was packed for cuda:0, but the call runs on cpu:0"):
            tw.matmul(A, packed, backend="cpu")


REFUSED = {
    "a is a str": lambda: tw.gemm("a", B),
    "b is a NoneType": lambda: tw.gemm(A, None),
    "a is a Packed": lambda: tw.gemm(tw.pack(A), B),
    "a is not an array of numbers": lambda: tw.gemm([[1.0], [2.0, 3.0]], B),
    "a is a masked array": lambda: tw.gemm(np.ma.masked_less(A, 0), B),
    "a is a scalar": lambda: tw.matmul(np.float32(1), B),
    "x has the type object": lambda: tw.trilu(A.astype(object)),
    "Trilu needs at least two axes": lambda: tw.trilu(A[0]),
    "a is int32; Gemm takes": lambda: tw.gemm(A.astype(np.int32), B.astype(np.int32), 1.5),
    "a is float32; MatMulInteger takes": lambda: tw.matmul_integer(A, B, 1),
    "b is float64, but a is float32": lambda: tw.matmul(A, B.astype(np.float64)),
    "a has K=4, and b has K=3": lambda: tw.matmul(A, A),
    "does not broadcast": lambda: tw.gemm(A, B, B),
    "c is beyond the range of float32": lambda: tw.gemm(A, B, 1e39),
    "c must hold real numbers": lambda: tw.gemm(A, B, 1j),
    "a_zero_point must hold integers from 0 to 255": lambda: tw.matmul_integer(U8, S8, -1),
    "b_zero_point must hold integers from -128 to 127": lambda: tw.matmul_integer(U8, S8, 0, 128),
    "a_zero_point must hold integers": lambda: tw.matmul_integer(U8, S8, 1.5),
    "b_zero_point must hold integers": lambda: tw.matmul_integer(U8, S8, None, 10**30),
    "alpha is '2'": lambda: tw.gemm(A, B, alpha="2"),
    "alpha is too large": lambda: tw.gemm(A, B, alpha=10**400),
    "beta is None": lambda: tw.gemm(A, B, beta=None),
    "beta has shape [2]": lambda: tw.gemm(A, B, beta=np.ones(2)),
    "k is 1.5": lambda: tw.trilu(A, 1.5),
    "upper is True or False": lambda: tw.trilu(A, upper="lower"),
    "trans_a is True or False": lambda: tw.gemm(A, B, trans_a=[1]),
    "precision is 'full', 'tf32' or 'fp8'": lambda: tw.gemm(A, B, precision="half"),
    "not 'invariant'": lambda: [tw.gemm(A, B, batch_invariant=True), tw.gemm(A, B, precision="invariant")],
    "unknown back end 'tpu'": lambda: tw.gemm(A, B, backend="tpu"),
    "out is a list": lambda: tw.trilu(A, out=A.tolist()),
    "out is read-only": lambda: tw.trilu(A, out=read_only(A)),
    "out is a broadcast view": lambda: tw.trilu(
        A, out=np.lib.stride_tricks.as_strided(A.copy(), (3, 4), (0, 4))
    ),
    "out is float64 [3, 5]": lambda: tw.matmul(A, B, out=np.empty((3, 5))),
    "b was packed without it": lambda: tw.gemm(SQUARE, tw.pack(SQUARE), trans_b=True),
    "b is int32; pack takes": lambda: tw.pack(B.astype(np.int32)),
    "tune has no option 'trails'": lambda: tw.tune(trails=3),
    "is not a duration": lambda: tw.bench(time_limit="soon"),
    "case must be a string": lambda: tw.bench(case=[3]),
    "an input must be a string or a path": lambda: tw.tune(A),
    "cannot be written": lambda: tw.tune(json="no/such/folder/result.json"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_arguments(message):
    with pytest.raises(tw.InputError) as raised:
        REFUSED[message]()
    assert message in str(raised.value)


def test_bad_tensors(torch):
    x = torch.ones(3, 3)
    for bad, message in ((x.to_sparse(), "sparse"), (x.to("meta"), "is on meta")):
        with pytest.raises(tw.InputError, match=message):
            tw.trilu(bad)
    with pytest.raises(tw.InputError, match="k is on meta"):
        tw.trilu(x, torch.tensor(1, device="meta"))


def test_tune_stores_a_winner_that_calls_and_bench_then_use(tmp_path, monkeypatch):
    from tilewright.dispatch import loading

    a, b = np.ones((24, 16), np.float32), np.ones((16, 40), np.float32)
    tw.gemm(a, b)
    options = {"gemm": "24x40x16", "dtype": "f32", "backend": "cpu"}
    (tuned,) = tw.tune(**options, trials=2, time_limit=60, json=tmp_path / "result.json").cases
    assert (tuned.status, tuned.m, tuned.n, tuned.k) == ("ok", 24, 40, 16)
    assert f'"{tuned.kernel}"' in (tmp_path / "result.json").read_text()

    choices, choose = [], loading.explained_choice
    monkeypatch.setattr(
        loading, "explained_choice", lambda *arguments: choices.append(choose(*arguments)) or choices[-1]
    )
    tw.gemm(a, b)
    assert [(c.candidate.family, c.candidate.config) for c in choices] == [(tuned.kernel, tuned.config)]
    (benched,) = tw.bench(**options).cases
    assert (benched.kernel, benched.config) == (tuned.kernel, tuned.config)


def test_imports_are_lazy():
    program = """
import sys, tilewright as tw
assert "numpy" not in sys.modules
assert tw.trilu([[1, 2], [3, 4]]).tolist() == [[1, 2], [0, 4]]
assert not {"torch", "triton", "onnxruntime"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class WithArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


class WithDlpack:
    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()


@pytest.mark.parametrize("wrapped", [WithArray, WithDlpack])
def test_other_libraries_arrays(wrapped):
    result = tw.gemm(wrapped(A), tw.pack(wrapped(B)), wrapped(B[0]), alpha=wrapped(np.float32([2])))
    np.testing.assert_array_equal(result, 2 * A @ B + B[0], strict=True)
    np.testing.assert_array_equal(tw.trilu(wrapped(A)), np.triu(A), strict=True)


def test_out_may_share_its_memory_through_dlpack_but_not_through_a_possible_copy():
    memory = np.zeros_like(A)
    if not np.from_dlpack(memory).flags.writeable:
        pytest.skip("this NumPy reads DLPack's memory, and does not write it")
    assert tw.trilu(A, out=(out := WithDlpack(memory))) is out
    np.testing.assert_array_equal(memory, np.triu(A))
    with pytest.raises(tw.InputError, match="out is a WithArray"):
        tw.trilu(A, out=WithArray(memory))


def test_another_librarys_array_on_a_gpu_stays_there(torch):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    a, b = torch.tensor(A).cuda(), torch.tensor(B).cuda()
    assert torch.equal(tw.matmul(WithDlpack(a), WithDlpack(b)), a @ b)


def test_a_warm_trilu_still_minds_overlap_a_far_diagonal_and_a_read_only_out():
    memory = np.arange(1, 1 + 3 * 64, dtype=np.float32)
    x, overlapping, apart = (memory[first : first + 64].reshape(8, 8) for first in (0, 16, 128))
    for out, k in ((apart, 0), (apart, 1), (apart, -(2**70)), (overlapping, -1), (x, 2)):
        expected = np.triu(x, max(k, -8))
        assert tw.trilu(x, k, out=out) is out
        np.testing.assert_array_equal(out, expected)
    assert all(tw.trilu(x[:0], out=apart[:0]).shape == (0, 8) for _ in range(2))
    apart.flags.writeable = False
    with pytest.raises(tw.InputError, match="read-only"):
        tw.trilu(x, 0, out=apart)
