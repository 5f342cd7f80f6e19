"""With `batch_invariant`, a row has the same bits in every call."""

import ml_dtypes
import numpy as np
import pytest
from array_helpers import layout_of
from conformance.target import data, near_product

import tilewright as tw
from tilewright.dispatch.arrays import as_numpy
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

pytestmark = pytest.mark.in_process
ROWS = [np.s_[:1], np.s_[3:5], np.s_[7:20], np.s_[69:], np.s_[1:68], np.s_[::-1]]


@pytest.fixture(autouse=True)
def _not_on_webgpu(target):
    if target.name == "webgpu":
        with pytest.raises(tw.UnsupportedError, match="no batch-invariant product"):
            target.call("gemm", data("float32", 2, 3), data("float32", 3, 2), batch_invariant=True)
        pytest.skip("it refuses, as it should")


@pytest.fixture(autouse=True)
def _interpreted_in_order(target, monkeypatch):
    """The interpreter multiplies tiles with NumPy, whose bits depend on where a row stands."""

    def in_order(a, b, dtype):
        return sum(
            a[..., k, None].astype(dtype) * b[..., k, None, :].astype(dtype) for k in range(a.shape[-1])
        )

    if target.device.emulated:
        monkeypatch.setattr(np, "matmul", in_order)


@pytest.mark.parametrize(
    ("dtype", "trans_b"),
    [("float32", True), ("float32", False), (ml_dtypes.bfloat16, True), ("float64", False)],
)
def test_every_kernel_gives_a_row_the_same_bits(target, dtype, trans_b):
    a, b, c = data(dtype, 70, 600), data(dtype, 37, 600) if trans_b else data(dtype, 600, 37), data(dtype, 37)
    # In float32, a 16-bit product's sums show every difference.
    options = {"trans_b": trans_b, "batch_invariant": True, "alpha": 0.3}
    wide = {"out_dtype": "float32"} if a.itemsize == 2 else {}
    whole = target.call("gemm", a, b, c, **options, **wide)
    near_product(a.astype(whole.dtype), b.T if trans_b else b, c, alpha=0.3)(whole)
    for rows in ROWS:
        operands = [target.native(x) for x in (a[rows].copy(), b, c)]
        signature = Signature("Gemm", *map(layout_of, operands), trans_b=trans_b, precision="invariant")
        for candidate in target.candidates(lower(signature).problem):
            result = as_numpy(Dispatcher(candidate, target.device).gemm(*operands, **options, **wide))
            assert result.tobytes() == whole[rows].tobytes(), (rows, candidate)


def test_a_neighbour_that_overflows_changes_no_other_row(target):
    a, b = data("float32", 6, 100), data("float32", 100, 20)
    before = target.call("matmul", a, b, batch_invariant=True)
    a[0] = 3e38
    with np.errstate(all="ignore"):
        assert target.call("matmul", a, b, batch_invariant=True)[1:].tobytes() == before[1:].tobytes()


def test_batches_vectors_and_packed_weights(target):
    a, b = data("float32", 3, 5, 300), data("float32", 300, 9)
    for weights in (b, target.pack(target.native(b))):
        whole = target.call("matmul", a, weights, batch_invariant=True)
        for part in (np.s_[1], np.s_[2, 4], np.s_[:, :2]):
            assert (
                target.call("matmul", a[part], weights, batch_invariant=True).tobytes()
                == whole[part].tobytes()
            )


def test_quantised_operands(target):
    a, values, scales = data("float32", 20, 384), data("float8_e4m3fn", 384, 24), data("float32", 3, 1)
    blocks = tw.quantize(target.native(data("float32", 384, 24)))
    for b in (blocks, tw.Scaled(target.native(values), target.native(scales))):
        whole = target.call("matmul", a, b, batch_invariant=True)
        for rows in ROWS[:3]:
            assert target.call("matmul", a[rows], b, batch_invariant=True).tobytes() == whole[rows].tobytes()


def test_a_complex_product_is_refused(target):
    with pytest.raises(tw.InputError, match="cannot be batch-invariant"):
        target.call("matmul", data("complex64", 2, 3), data("complex64", 3, 2), batch_invariant=True)


@pytest.mark.large
@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_rows_of_a_layer_keep_their_bits_in_whatever_tile(target, dtype):
    a, b = (target.native(data(dtype, lines, 1040)) for lines in (1500, 1200))
    options = {"trans_b": True, "batch_invariant": True, "out_dtype": "float32"}
    whole = as_numpy(tw.gemm(a, b, **options, backend=target.name))
    for rows in (np.s_[:1], np.s_[5:37], np.s_[100:400], np.s_[3:]):
        layouts = layout_of(a[rows]), layout_of(b)
        asked = {"extended": True, "precision": "invariant", "out_dtype": FLOAT32}
        signature = Signature("Gemm", *layouts, trans_b=True, **asked)
        for candidate in target.candidates(lower(signature).problem):
            result = as_numpy(Dispatcher(candidate, target.device).gemm(a[rows], b, **options))
            assert result.tobytes() == whole[rows].tobytes(), (rows, candidate)
