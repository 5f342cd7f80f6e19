"""Bindings, grids and browsers have limits, and problems of any size keep to them."""

from dataclasses import replace

import numpy as np
import pytest
from conformance.target import data, near_product
from conformance.test_edge_shapes import dense, gemm, integer, trilu, view
from webgpu.kernels import BACKEND, DESCRIBED, MATRIX_FEATURES, assert_correct, best_of_each_family, named

import tilewright as tw
from tilewright.backends.webgpu.codegen.trilu import Sweep
from tilewright.backends.webgpu.families.tiled import SquareTile
from tilewright.backends.webgpu.runtime.pieces import pieces_of
from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

BINDING_BYTES = 2048


@pytest.mark.parametrize(
    "signature",
    [
        gemm("f32", 45, 37, 24, bias=(37,)),
        gemm("f16", 70, 51, 33, "ab", bias=(70, 1)),
        Signature("MatMul", dense("f32", 2, 1, 9, 21), dense("f32", 3, 21, 18)),
        integer("u8", (3, 35, 70), "s8", (3, 70, 33), (35,), (33,)),
        trilu("f16", 3, 45, 67),
        trilu("f32", 2, 1500, upper=False),
        Signature("Trilu", view("f64", (19, 31), (1, 20)), out=view("f64", (19, 31), (70, 2))),
    ],
)
def test_operands_larger_than_a_binding_are_cut(device, signature):
    small = replace(device, binding_bytes=BINDING_BYTES)
    problem = lower(signature).problem
    pieces = pieces_of(problem, BINDING_BYTES)
    assert len(pieces) > 1
    assert max(region.span_bytes for piece in pieces for region in piece.on_device.values()) <= BINDING_BYTES
    assert_correct(signature, small, BACKEND.ranked(problem, small)[0], diagonal=3)


def test_rows_more_than_2_to_the_31_elements_apart(device):
    a, b = data("float16", 3, 40), data("float16", 40, 24)
    spread = np.empty((3, 2**30 + 64), np.float16)[:, :40]
    spread[...] = a
    near_product(a, b)(tw.matmul(spread, b, backend="webgpu"))


def test_a_line_longer_than_a_binding_is_refused_with_its_size(device):
    matmul = Dispatcher(device=replace(device, binding_bytes=BINDING_BYTES)).matmul
    with pytest.raises(tw.UnsupportedError, match="4000 bytes along K"):
        matmul(data("float32", 2, 1000), data("float32", 1000, 2))


def test_more_than_65535_workgroups_are_folded(device):
    signature, square = gemm("f32", 257, 257, 1), named("square", SquareTile(1))
    assert BACKEND.program(lower(signature).problem, square, device).launches[0].grid == (33025, 2)
    assert_correct(signature, device, square)
    assert_correct(trilu("f32", 65537, 2, 2), device, named("trilu_flat", Sweep(1, 1)))


def test_a_very_long_k_is_split():
    default = BACKEND.ranked(lower(gemm("f32", 1, 2, 8_000_000)).problem, DESCRIBED)[0]
    assert default.config["split_k"] >= 64


@pytest.mark.parametrize(
    "signature",
    [gemm("f16", 1, 37, 70, "b"), gemm("f16", 9, 37, 70), integer("u8", (9, 70), "s8", (70, 37), ())],
)
def test_a_browsers_device_runs_every_family(device, signature):
    browser = BACKEND.within_browser_limits(device)
    assert_correct(signature, browser, *best_of_each_family(signature, browser))


def test_every_suite_problem_has_a_kernel_for_every_browser():
    browser = BACKEND.within_browser_limits(replace(DESCRIBED, features=MATRIX_FEATURES))
    assert (browser.shared_bytes, browser.group_threads, browser.binding_bytes) == (16384, 256, 128 << 20)
    for case in load_cases(["gemm", "matmul-integer", "trilu"], Selection()).cases:
        source = BACKEND.source(case.problem, BACKEND.ranked(case.problem, browser)[0], browser)
        assert not any(word in source for word in ("enable ", "subgroupAdd", "dot4I8Packed")), case.name


def test_browser_limits_are_refused_on_other_back_ends():
    with pytest.raises(tw.InputError, match="apply to the webgpu back end"):
        tw.bench(gemm="4x4x4", backend="cpu", limits="browser")
    with pytest.raises(tw.InputError, match="'device' or 'browser'"):
        tw.bench(gemm="4x4x4", limits="phone")
