"""The forest that corrects the cost model, and the pipelines that kernels share."""

from dataclasses import replace

import pytest
from webgpu.kernels import BACKEND, DESCRIBED, MATRIX_FEATURES, named

from tilewright.backends.webgpu.codegen.tiled import Tiling
from tilewright.backends.webgpu.families import corrections
from tilewright.backends.webgpu.runtime.pipelines import _digest
from tilewright.formats.shorthand import gemm, matmul_integer, quantised
from tilewright.kernel.forest import Forest


@pytest.mark.parametrize(
    "case",
    [
        gemm("f32", 1, 300, 200),
        gemm("f16", 9, 300, 200),
        matmul_integer("u8s8", 70, 60, 50),
        quantised("f16", 90, 64, 96),
    ],
    ids=lambda case: case.name,
)
def test_the_forest_was_fitted_to_the_traits_of_every_family(case):
    device, names = replace(DESCRIBED, features=MATRIX_FEATURES), Forest.load(corrections.FOREST).names
    for candidate in {x.family: x for x in BACKEND.ranked(case.problem, device)}.values():
        assert list(corrections.traits(case.problem, *BACKEND.resolve(candidate), 5.0, device)) == names


@pytest.mark.parametrize(("units", "is_corrected"), [(132, True), (16, False)])
def test_only_a_discrete_gpu_gets_the_corrections(units, is_corrected):
    problem, device = gemm("f32", 300, 300, 300).problem, replace(DESCRIBED, units=units)
    family, config = BACKEND.resolve(candidate := BACKEND.ranked(problem, device)[0])
    plain_us = family.estimate_us(problem, config, device)
    assert (BACKEND.estimate_us(problem, candidate, device) != plain_us) == is_corrected


def test_the_number_of_parts_of_k_needs_no_new_pipeline():
    problem = gemm("f32", 64, 64, 1024).problem
    programs = [
        BACKEND.program(problem, named("tiled", Tiling(4, 4, 8, 8, 16, split_k=x)), DESCRIBED)
        for x in (1, 2, 4)
    ]
    whole, halves, quarters = (_digest(program.launches[0].source) for program in programs)
    assert whole != halves == quarters
