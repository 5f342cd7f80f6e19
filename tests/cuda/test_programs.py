"""Choosing and generating kernels, which needs neither a GPU nor Triton."""

import ast
import random
from dataclasses import replace

import numpy as np
import pytest
from conformance.target import Target, data, equal_to, near_product
from cuda_devices import GPUS, H100, gemm, quantised, shared_left, trilu

from tilewright.backends.cuda import compiling
from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.codegen.rendering import render
from tilewright.backends.cuda.runtime.kernels import TritonKernel
from tilewright.dispatch.choice import fastest_choice
from tilewright.kernel.candidate import Candidate
from tilewright.library.store import Library
from tilewright.tuning.granularity import with_granularity
from tilewright.tuning.results import CaseResult


def random_products(count):
    draw = random.Random(0)
    for _ in range(count):
        m, n, k = (int(2 ** draw.uniform(0, 14)) for _ in range(3))
        dtype, packed = draw.choice(["f32", "f16", "bf16", "f64", "int8"]), draw.random() < 0.3
        if dtype == "int8":
            yield quantised(m, n, k, packed=packed)
        else:
            yield gemm(dtype, m, n, k, trans_b=draw.random() < 0.5, bias=draw.random() < 0.5, packed=packed)


@pytest.mark.parametrize("device", GPUS.values(), ids=GPUS)
def test_every_product_has_a_kernel_without_workspace_and_a_readable_default(device):
    for problem in random_products(25):
        ranked = BACKEND.ranked(problem, device)
        assert any(BACKEND.workspace_bytes(problem, candidate, device) == 0 for candidate in ranked)
        source = BACKEND.source(problem, ranked[0], device)
        ast.parse(source)
        assert source.startswith(f"# {ranked[0].family}: ")


def test_workspace_stays_within_its_documented_bound():
    for problem in random_products(25):
        size, lines = problem.dtype.size, problem.m + problem.n
        prepared = lines * (problem.k * size + 288) + problem.m * problem.n // 64 + 2048
        partial_sums = 528 * 128 * 128 * 8
        for candidate in BACKEND.ranked(problem, H100)[::7]:
            bound = partial_sums if candidate.config.get("split", 1) > 1 else prepared
            assert BACKEND.workspace_bytes(problem, candidate, H100) <= bound, candidate


def test_new_sizes_of_the_same_divisibility_need_no_new_kernel():
    first, second = gemm("f16", 1000, 2048, 1024), gemm("f16", 1419, 3072, 4096)
    candidate = BACKEND.ranked(first, H100)[0]
    assert BACKEND.source(first, candidate, H100) == BACKEND.source(second, candidate, H100)


def test_a_batch_that_shares_a_factor_fills_its_tiles_whatever_the_width():
    problem = shared_left(48, 512, 140, 512)
    family, config = BACKEND.resolve(BACKEND.ranked(problem, H100)[0])
    row = CaseResult(name="", op="MatMul", dtype="float32", batch=48, m=512, n=140, k=512, flops=0, bytes=0)
    assert with_granularity(row, problem, family.tile(problem, config), H100).tile_useful > 0.99


def test_one_very_long_sum_is_split_over_the_device():
    problem = gemm("f32", 1, 2, 8_000_000, trans_b=False)
    assert BACKEND.ranked(problem, H100)[0].config["split"] >= H100.units // 2


def test_an_integer_sum_that_could_saturate_is_always_split():
    problem = quantised(2000, 2000, 300_000)
    assert all(candidate.config["split"] >= 3 for candidate in BACKEND.ranked(problem, H100))


def test_no_grid_axis_but_the_first_passes_its_limit():
    problem = gemm("f16", 16, 20_000_000, 16)
    for candidate in BACKEND.ranked(problem, H100):
        assert all(
            max(launch.grid[1:]) <= 65535 for launch in BACKEND.program(problem, candidate, H100).launches
        )


@pytest.mark.parametrize("problem", [gemm("f16", 70000, 40000, 64), trilu("int8", 3, 40000, 20000)])
def test_offsets_past_32_bits_make_every_kernel_wide(problem):
    for candidate in BACKEND.ranked(problem, H100):
        assert BACKEND.program(problem, candidate, H100).launches[-1].wide


def test_only_later_launches_of_a_call_start_early():
    problem = gemm("f32", 2048, 2048, 2048)
    launches = BACKEND.program(problem, BACKEND.ranked(problem, H100)[0], H100).launches
    assert [launch.follows for launch in launches] == [False, True, True]
    assert ["gdc_wait()" in render(launch).source for launch in launches] == [False, True, True]


def test_an_illegal_config_gives_its_reason():
    config = {
        "rows": 128,
        "columns": 256,
        "depth": 256,
        "warps": 8,
        "stages": 5,
        "sliced": False,
        "swap": False,
    }
    reason = BACKEND.why_illegal(gemm("f16", 512, 512, 512), Candidate.of("tiled", config), H100)
    assert reason == "needs 983040 bytes of shared memory; H100 has 232448"


@pytest.mark.parametrize(
    ("compiler", "broken", "families"),
    [
        ("triton 3.6.0", {"tiled", "pipelined", "prepare", "staged"}, {"split_f16_tma"}),
        ("triton 99.0.0", set(), {"split_f16_tma"}),
        ("triton 99.0.0", {"pipelined", "prepare", "staged"}, {"tiled", "split_k"}),
    ],
)
def test_an_untested_triton_runs_the_families_that_compile(monkeypatch, compiler, broken, families):
    def compile_unless_broken(kernel, architecture):
        assert kernel.name not in broken

    monkeypatch.setattr(TritonKernel, "compile", compile_unless_broken)
    monkeypatch.setattr(compiling, "build_launcher", lambda compiled: None)
    device = replace(H100, compiler=compiler)
    choice = fastest_choice(BACKEND, gemm("f32", 2048, 2048, 2048), device, Library())
    assert choice.candidate.family in families
    assert ("does not compile" in choice.reason) == ("tiled" in families)


@pytest.mark.parametrize("architecture", ["sm_75", "gfx90a"])
def test_cards_without_a_narrow_dot_multiply_exactly_in_float32(architecture):
    pytest.importorskip("triton")
    target = Target("cuda")
    if not target.device.emulated:
        pytest.skip("needs Triton's interpreter")
    target.device = replace(target.device, architecture=architecture, features=())
    a, b = data("uint8", 20, 300), data("int8", 300, 24)
    expected = (a.astype("int32") - 7) @ (b.astype("int32") + 100)
    target.expect(equal_to(expected), "matmul_integer", a, b, np.uint8([7]), np.int8([-100]))
    a, b = data("float16", 20, 40) * np.float16(1e-6), data("float16", 40, 24) * np.float16(1e3)
    target.expect(near_product(a, b), "matmul", a, b)
