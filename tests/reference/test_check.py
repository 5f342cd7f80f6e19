"""The check passes right results and catches planted faults, over NumPy and over torch."""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from array_helpers import copy_into, layout_of

from tilewright.dispatch.arrays import as_numpy, view_of
from tilewright.problem.case import AnyData, Case, Cycle, Linspace, Normal, Uniform
from tilewright.problem.dtypes import DTYPES, dtype_named
from tilewright.problem.signature import Layout, Signature
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit

DEPTHS = (64, 12288)


@pytest.fixture(params=["numpy", "torch"])
def toolkit(request):
    if request.param == "numpy":
        return HostToolkit()
    torch = pytest.importorskip("torch")
    from tilewright.reference.torch_toolkit import TorchToolkit

    return TorchToolkit(torch.device("cuda" if torch.cuda.is_available() else "cpu"))


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def gemm_case(dtype, k, m=24, n=40, fills=None, **signature):
    return Case("gemm", Signature("Gemm", dense(dtype, m, k), dense(dtype, k, n), **signature), fills or {})


def integer_case(k, fills=None, **signature):
    return Case(
        "integer", Signature("MatMulInteger", dense("u8", 8, k), dense("s8", k, 12), **signature), fills or {}
    )


def trilu_case(dtype, shape, diagonal=0, upper=True, fill=None):
    return Case(
        "trilu",
        Signature("Trilu", dense(dtype, *shape), upper=upper),
        {"a": fill or AnyData()},
        diagonal=diagonal,
    )


def verdict_on(toolkit, case, kernel, *, random=True, afterwards=lambda sample: None):
    """`kernel` takes the scalars and NumPy inputs, and returns the result."""
    sample = Sample(toolkit, case, random=random)

    def run(scalars):
        with np.errstate(all="ignore"):
            result = kernel(scalars, **{role: as_numpy(x) for role, x in sample.inputs.items()})
            copy_into(sample.out, np.asarray(result).astype(as_numpy(sample.out).dtype))
        afterwards(sample)

    return sample.check(run)


def gemm(scalars, a, b, bias=None):
    wide = np.float64 if a.dtype == np.float64 else np.float32
    product = wide(scalars.alpha) * (a.astype(wide) @ b.astype(wide))
    return product if bias is None or scalars.beta == 0 else product + wide(scalars.beta) * bias.astype(wide)


def integer(scalars, a, b, a_zero=0, b_zero=0):
    return (a.astype(np.int64) - np.reshape(a_zero, (-1, 1))) @ (b.astype(np.int64) - b_zero)


def product_for(dtype, k):
    return (integer_case(k), integer) if dtype == "u8" else (gemm_case(dtype, k), gemm)


def tf32_gemm(scalars, a, b):
    return gemm(scalars, *((x.view(np.uint32) & 0xFFFF_E000).view(np.float32) for x in (a, b)))


def stray_write(toolkit, sample, offset):
    """Writes one element at an offset from the output's first."""
    if isinstance(toolkit, HostToolkit):
        np.lib.stride_tricks.as_strided(sample.out, (2,), (offset * sample.out.itemsize,))[1] = 0
    else:
        sample.out.as_strided((1,), (1,), sample.out.storage_offset() + offset).zero_()


@pytest.mark.parametrize("k", DEPTHS)
@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "f64", "u8"])
class TestPlantedFaults:
    @pytest.mark.parametrize("random", [True, False])
    def test_none(self, toolkit, dtype, k, random):
        verdict = verdict_on(toolkit, *product_for(dtype, k), random=random)
        assert verdict.fault is None
        assert verdict.error is None if dtype == "u8" else verdict.error < 3e-3

    def test_dropped_last_k_element(self, toolkit, dtype, k):
        case, kernel = product_for(dtype, k)
        assert "are wrong" in verdict_on(toolkit, case, lambda s, a, b: kernel(s, a[:, :-1], b[:-1])).fault

    def test_unwritten_edge(self, toolkit, dtype, k):
        case, kernel = product_for(dtype, k)
        sample = Sample(toolkit, case, random=True)
        a, b, out = (as_numpy(x) for x in (*sample.inputs.values(), sample.out))
        assert sample.check(lambda s: copy_into(sample.out, kernel(s, a, b).astype(out.dtype))).fault is None
        short = sample.check(
            lambda s: copy_into(sample.out[:, :-1], kernel(s, a, b[:, :-1]).astype(out.dtype))
        )
        assert (
            f"{len(out)} of {out.size} elements are wrong; the first, at [0, {out.shape[1] - 1}]"
            in short.fault
        )

    @pytest.mark.parametrize("side", ["past the end", "before the start"])
    def test_stray_write(self, toolkit, dtype, k, side):
        case, kernel = product_for(dtype, k)
        offset = math.prod(case.lowered.out.shape) if side == "past the end" else -1
        verdict = verdict_on(
            toolkit, case, kernel, afterwards=lambda sample: stray_write(toolkit, sample, offset)
        )
        assert verdict.fault == "memory outside the output was written"


def test_only_two_8_bit_factors_have_the_bound_of_their_tensor_cores():
    def coarse(scalars, a, b):
        return gemm(scalars, a, b) * (1 + 2.0**-14)

    def fault(a_type):
        a, b, out = dense(a_type, 24, 16), dense("e4m3", 16, 40), dense("f32", 24, 40)
        signature = Signature("Gemm", a, b, out=out, extended=True, precision="fp8")
        return verdict_on(HostToolkit(), Case("", signature), coarse).fault

    assert fault("e4m3") is None
    assert "are wrong" in fault("bf16")


@pytest.mark.parametrize("k", DEPTHS)
def test_tf32_in_place_of_f32_is_caught_unless_asked_for(toolkit, k):
    assert verdict_on(toolkit, gemm_case("f32", k), tf32_gemm).fault
    asked = gemm_case("f32", k, precision="tf32")
    assert verdict_on(toolkit, asked, tf32_gemm).fault is None
    assert verdict_on(toolkit, asked, lambda s, a, b: tf32_gemm(s, a[:, :-1], b[:-1])).fault


def test_the_frobenius_limit_catches_what_the_element_bound_allows(toolkit):
    verdict = verdict_on(
        toolkit, gemm_case("f32", 12288), lambda s, a, b: gemm(s, a, b) * np.float32(1 + 1e-5)
    )
    assert "Frobenius" in verdict.fault
    assert verdict.error == pytest.approx(1e-5, rel=0.1)


@pytest.mark.parametrize("k", DEPTHS)
def test_f16_accumulation_is_caught(toolkit, k):
    def kernel(scalars, a, b):
        total = np.float16(0)
        for start in range(0, k, 16):  # As a tensor core would: only the running total is narrow.
            total = (total + gemm(scalars, a[:, start : start + 16], b[start : start + 16])).astype(
                np.float16
            )
        return total

    assert verdict_on(toolkit, gemm_case("f16", k), kernel).fault


@pytest.mark.parametrize("k", DEPTHS)
def test_int16_saturation_is_caught(toolkit, k):
    def kernel(scalars, a, b):
        products = a.astype(np.int32)[:, :, None] * b
        return np.clip(products[:, 0::2] + products[:, 1::2], -32768, 32767).sum(axis=1)

    assert verdict_on(toolkit, integer_case(k), kernel).fault


def test_a_write_into_a_gap_of_a_strided_output_is_caught(toolkit):
    case = gemm_case("f32", 8, out=Layout(dtype_named("f32"), (24, 40), (43, 1), aligned=False))
    assert verdict_on(toolkit, case, gemm).fault is None
    assert (
        "outside" in verdict_on(toolkit, case, gemm, afterwards=lambda s: stray_write(toolkit, s, 41)).fault
    )


def test_random_data_reveals_what_a_cases_constants_hide(toolkit):
    zeros = {"a_zero": Cycle((0,)), "b_zero": Cycle((0,))}
    with_zero_points = integer_case(16, zeros, a_zero=dense("u8", 8), b_zero=dense("s8", 12))
    with_bias = gemm_case("f32", 16, bias=dense("f32", 40))
    for case, right, wrong in (
        (with_zero_points, integer, lambda s, a, b, **_: integer(s, a, b)),
        (with_bias, gemm, lambda s, **inputs: gemm(replace(s, alpha=1), **inputs)),
        (with_bias, gemm, lambda s, **inputs: gemm(replace(s, beta=1), **inputs)),
        (trilu_case("f32", (5, 7), -(2**63)), lambda s, a: np.triu(a, max(s.diagonal, -9)), lambda s, a: a),
    ):
        assert verdict_on(toolkit, case, right).fault is None
        assert verdict_on(toolkit, case, wrong, random=False).fault is None
        assert verdict_on(toolkit, case, wrong).fault


def test_a_single_output_near_zero_is_not_a_fault(toolkit):
    assert all(verdict_on(toolkit, gemm_case("f32", k, 1, 1), gemm).fault is None for k in range(900, 1000))


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "f64"])
@pytest.mark.parametrize("special", [math.inf, -math.inf, math.nan])
def test_non_finite_data_must_come_through(toolkit, dtype, special):
    case = gemm_case(dtype, 8, fills={"a": Cycle((1.0,) * 30 + (special,))})
    assert verdict_on(toolkit, case, gemm, random=False).fault is None
    for replacement in {0.0, -special, math.nan if math.isinf(special) else math.inf} - {special}:
        if math.isnan(special) and math.isnan(replacement):
            continue

        def kernel(scalars, a, b, replacement=replacement):
            result = gemm(scalars, a, b)
            return np.where(np.isfinite(result), result, replacement)

        assert verdict_on(toolkit, case, kernel, random=False).fault
    assert verdict_on(toolkit, case, lambda s, a, b: gemm(s, a, b) * 1.1, random=False).fault


@pytest.mark.parametrize(
    ("dtype", "scale"), [("f16", 1e-3), ("f16", 200), ("f32", 1e-21), ("f32", 1e19), ("f64", 1e-160)]
)
def test_results_may_round_to_subnormals_or_to_infinity(toolkit, dtype, scale):
    case = gemm_case(dtype, 8, fills={"a": Normal(scale), "b": Normal(scale)})
    assert verdict_on(toolkit, case, gemm, random=False).fault is None
    assert verdict_on(toolkit, case, lambda s, a, b: gemm(s, a, b) * 0, random=False).fault


def test_an_f16_sum_may_not_overflow_on_its_way_to_zero(toolkit):
    case = gemm_case("f16", 8, n=1, fills={"a": Cycle((300.0,)), "b": Cycle((300.0, -300.0))})
    assert verdict_on(toolkit, case, gemm, random=False).fault is None
    assert verdict_on(toolkit, case, lambda s, a, b: gemm(s, a, b) + np.inf, random=False).fault


def test_a_bias_of_nan_is_ignored_when_beta_is_zero(toolkit):
    case = replace(gemm_case("f32", 8, fills={"bias": Cycle((math.nan,))}, bias=dense("f32")), beta=0.0)
    assert verdict_on(toolkit, case, gemm, random=False).fault is None
    assert verdict_on(toolkit, case, lambda s, a, b, bias: gemm(s, a, b) + 0 * bias, random=False).fault


def test_integer_sums_wrap_round(toolkit):
    case = integer_case(70000, {"a": Cycle((255,)), "b": Cycle((-128,))})
    assert verdict_on(toolkit, case, integer, random=False).fault is None
    assert verdict_on(toolkit, case, lambda s, a, b: integer(s, a, b).clip(-(2**31)), random=False).fault


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("random", [True, False])
def test_trilu_of_every_type(toolkit, dtype, random):
    case = trilu_case(dtype, (3, 6, 7), diagonal=1, upper=False)
    assert verdict_on(toolkit, case, lambda s, a: np.tril(a, 1), random=random).fault is None
    assert verdict_on(toolkit, case, lambda s, a: np.tril(a, 2), random=random).fault


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_trilu_by_multiplying_is_caught(toolkit, dtype):
    def kernel(scalars, a):
        return np.where(np.triu(np.ones(a.shape, bool)), a, np.abs(a * np.zeros_like(a)))

    assert verdict_on(toolkit, trilu_case(dtype, (4, 4)), kernel).fault


def test_chunks_cover_every_element(toolkit):
    toolkit.chunk = 100
    for case, kernel in (product_for("f32", 8), product_for("u8", 8)):
        rows, columns = case.lowered.out.shape
        last_only = np.arange(rows * columns).reshape(rows, columns) == rows * columns - 1
        verdict = verdict_on(toolkit, case, lambda s, a, b, f=kernel, off=last_only: f(s, a, b) + off)
        assert (
            f"1 of {rows * columns} elements are wrong; the first, at [{rows - 1}, {columns - 1}]"
            in verdict.fault
        )


@pytest.mark.parametrize("sizes", [(0, 3, 4), (3, 0, 4), (3, 4, 0)])
def test_empty_sizes(toolkit, sizes):
    k, m, n = sizes
    for random in (True, False):
        assert (
            verdict_on(toolkit, gemm_case("f32", k, m, n, bias=dense("f32", n)), gemm, random=random).fault
            is None
        )
        assert verdict_on(toolkit, trilu_case("f16", sizes), lambda s, a: a, random=random).fault is None


def data_of(toolkit, dtype, fill, shape=(40, 50)):
    return as_numpy(Sample(toolkit, trilu_case(dtype, shape, fill=fill), random=False).inputs["a"])


def test_fills(toolkit):
    normal = data_of(toolkit, "f32", Normal(0.5, 3.0))
    assert (normal.mean(), normal.std()) == pytest.approx((3.0, 0.5), abs=0.05)
    assert np.array_equal(normal, data_of(toolkit, "f32", Normal(0.5, 3.0)))
    assert not np.array_equal(normal, data_of(toolkit, "f32", Normal(0.5, 3.0, seed=1)))
    assert set(data_of(toolkit, "s8", Uniform(-2, 2)).flat) == {-2, -1, 0, 1, 2}
    assert set(data_of(toolkit, "f16", Uniform(1, 3, whole=True)).flat) == {1, 2, 3}
    assert set(data_of(toolkit, "bool", AnyData()).view(np.uint8).flat) == {0, 1}
    assert data_of(toolkit, "f64", Uniform(-1, 1)).min() == pytest.approx(-1, abs=0.02)
    assert data_of(toolkit, "u64", Cycle((2**64 - 1, 7)), (1, 3)).tolist() == [[2**64 - 1, 7, 2**64 - 1]]
    assert data_of(toolkit, "complex128", Cycle((1.5, 2)), (1, 3)).tolist() == [[1.5, 2, 1.5]]
    assert data_of(toolkit, "bf16", Linspace(0, 1), (1, 3)).tolist() == [[0, ml_dtypes.bfloat16(0.5), 1]]
    for dtype in ("uint16", "uint32", "uint64", "int32", "int64"):
        limits = np.iinfo(dtype)
        whole_range = data_of(toolkit, dtype, Uniform(limits.min, limits.max)).astype(float) / limits.max
        assert (whole_range.min(), whole_range.max()) == pytest.approx(
            (np.sign(float(limits.min)), 1), abs=0.02
        )


def test_copies_keep_layout_and_data_in_memory_of_their_own(toolkit):

    a = Layout(dtype_named("f16"), (3, 5, 7), (0, 1, 6), aligned=False)
    sample = Sample(toolkit, Case("views", Signature("MatMul", a, dense("f16", 7, 2))), random=True)
    copies = sample.copies(5)
    assert len({view_of(x).address for inputs, out in copies for x in (*inputs.values(), out)}) == 15
    for inputs, out in [(sample.inputs, sample.out), *copies]:
        assert (layout_of(inputs["a"]), layout_of(out)) == (a, dense("f16", 3, 5, 2))
        assert np.array_equal(as_numpy(inputs["a"]), as_numpy(sample.inputs["a"]))


@pytest.mark.parametrize("k", DEPTHS)
@pytest.mark.parametrize("dropped", [0, 1])
def test_an_int8_result_is_not_so_saturated_that_it_hides_a_dropped_term(k, dropped):
    case = gemm_case("s8", k, m=4, n=6, extended=True, out=dense("s8", 4, 6))
    sample = Sample(HostToolkit(), case, random=True)
    a, b = (sample.inputs[role].astype("float64") for role in "ab")

    def run(scalars):
        sample.out[...] = np.clip(np.rint(scalars.alpha * (a[:, dropped:] @ b[dropped:])), -128, 127)

    assert bool(sample.check(run).fault) == bool(dropped)


@pytest.mark.parametrize("dtype", ["c64", "c128"])
def test_each_part_of_a_complex_product_is_checked(toolkit, dtype):
    def right(scalars, a, b):
        return scalars.alpha * (a.conj() @ b)

    def one_part_off(scalars, a, b):
        result = right(scalars, a, b)
        result[3, 5] += 0.01j
        return result

    case = gemm_case(dtype, 50, conjugate_a=True)
    assert verdict_on(toolkit, case, right).fault is None
    assert "at [3, 5]" in verdict_on(toolkit, case, one_part_off).fault
    assert verdict_on(toolkit, case, lambda s, a, b: s.alpha * (a @ b)).fault
    assert verdict_on(toolkit, case, lambda s, a, b: s.alpha.real * (a.conj() @ b)).fault
