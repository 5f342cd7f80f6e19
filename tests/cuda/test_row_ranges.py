"""What a range gives for a row count is what the generator would give for that count alone."""

import random
from dataclasses import replace

import pytest
from cuda_devices import GPUS, H100, dense, gemm, quantised
from pipeline_kinds import coarse

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.row_ranges import Rendering
from tilewright.backends.cuda.runtime.kernels import Number
from tilewright.formats.shorthand import scaled_float8
from tilewright.kernel.row_counts import range_of
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature


def stacked(dtype, m):
    return lower(Signature("MatMul", dense(dtype, m, 512), dense(dtype, 3, 512, 384))).problem


PRODUCTS = {
    "bf16": lambda m: gemm("bf16", m, 4096, 4096),
    "f32": lambda m: gemm("f32", m, 384, 1536, bias=True),
    "packed f32": lambda m: gemm("f32", m, 1000, 520, packed=True),
    "odd f16": lambda m: gemm("f16", m, 1001, 777, trans_b=False),
    "f64": lambda m: gemm("f64", m, 256, 2048),
    "int8": lambda m: quantised(m, 768, 3072),
    "fp8": lambda m: scaled_float8("e4m3", m, 1024, 2048).problem,
    "coarse fp8": lambda m: coarse(scaled_float8("e4m3", m, 1024, 2048, 128)).problem,
    "stacked f16": lambda m: stacked("f16", m),
    "stacked f32": lambda m: stacked("f32", m),
}


def without_divisors(kernel):
    """A range promises its kernel fewer of them, and each must hold."""
    numbers = {name: x for name, x in kernel.parameters.items() if isinstance(x, Number)}
    assert all(x.value % x.multiple_of == 0 for x in numbers.values() if x.multiple_of > 1)
    parameters = kernel.parameters | {name: replace(x, multiple_of=1) for name, x in numbers.items()}
    return replace(kernel, source=kernel.source[kernel.source.index("import ") :], parameters=parameters)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_counts_that_take_another_branch_raise_no_warning():
    problem = gemm("bf16", 3000, 4096, 512)
    candidate = next(x for x in BACKEND.ranked(problem, H100) if x.config["rows"] == 128)
    assert BACKEND.row_range(problem, 300, candidate, H100).rendering(1500)


@pytest.mark.parametrize("device", [H100, pytest.param(GPUS["sm_80"], marks=pytest.mark.slow)])
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_every_family_gives_the_launches_of_each_count(product, device):
    draw, compared = random.Random(0), 0
    for counts in map(range_of, (4, 30, 500, 700_000)):
        largest, families = product(counts[-1]), {}
        for candidate in BACKEND.ranked(largest, device):
            families.setdefault(candidate.family, []).append(candidate)
        for candidate in map(draw.choice, families.values()):
            row_range = BACKEND.row_range(largest, counts[0], candidate, device)
            for rows in (counts[-1], counts[-2], counts[0], draw.choice(counts)):
                given, problem = row_range.rendering(rows), product(rows)
                assert problem == largest.with_rows(rows)
                assert (given is None) == (BACKEND.why_illegal(problem, candidate, device) is not None)
                if given is not None:
                    own = Rendering.of(BACKEND.program(problem, candidate, device), device)
                    assert list(map(without_divisors, given.kernels)) == list(
                        map(without_divisors, own.kernels)
                    )
                    assert given[1:] == own[1:]
                    compared += 1
    assert compared > 12


@pytest.mark.parametrize("name", ["bf16", "f32", "int8"])
def test_a_range_needs_few_passes_and_few_kernels(name):
    for counts in map(range_of, (16, 128, 1024)):
        largest = PRODUCTS[name](counts[-1])
        row_range = BACKEND.row_range(largest, counts[0], BACKEND.ranked(largest, H100)[0], H100)
        programs = {tuple(kernel.source for kernel in row_range.rendering(n).kernels) for n in counts}
        assert (len(programs) <= 2, len(row_range._passes) <= 4) == (True, True)
