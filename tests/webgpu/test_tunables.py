"""The suites' tunables name kernels."""

import re
from dataclasses import replace

import pytest
from conformance.test_edge_shapes import gemm, integer, trilu
from webgpu.kernels import BACKEND, DESCRIBED, MATRIX_FEATURES

from tilewright import UnsupportedError
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.case import Case, Pin

WITH_MATRICES = replace(DESCRIBED, features=MATRIX_FEATURES)
SQUARE = gemm("f32", 256, 256, 256)


def int8(m, n, k):
    return integer("u8", (m, k), "s8", (k, n))


def space_of(signature, device=DESCRIBED, **tunables):
    return BACKEND.input_space(Case("case", signature, tunables=tunables), device)


@pytest.mark.parametrize(
    ("signature", "key", "values"),
    [
        (SQUARE, "TILE", (4, 8, 16)),
        (SQUARE, "sgmatConfig", (0, 2, 3, 4, 5, 6, 7, 10)),
        (gemm("f32", 1, 4096, 4096, "b"), "GEMV_WORKGROUP", (32, 64, 128, 256)),
        (gemm("f16", 1, 4096, 4096), "GEMV_WORKGROUP", (32, 64, 128, 256)),
        (trilu("f32", 64, 64), "WORKGROUP_SIZE", (8, 256)),
        *((int8(64, 256, 768), key, (16, 32)) for key in ("TILE_M", "TILE_N", "KT_WORDS")),
        *(
            (int8(256, 1024, 1024), f"DP4A_LARGE_{key}", (16, 32))
            for key in ("TILE_M", "TILE_N", "K_TILE_WORDS")
        ),
        *((int8(64, 256, 256), f"DP4A_SHORT_K_TILE_{key}", (16, 32)) for key in ("M", "N", "WORDS")),
        *((int8(64, 256, 512), f"DP4A_MEDIUM_K_TILE_{key}", (16, 32)) for key in ("M", "N", "WORDS")),
    ],
)
@pytest.mark.parametrize("device", [DESCRIBED, WITH_MATRICES], ids=["wgpu", "dawn"])
def test_each_value_gives_another_kernel(device, signature, key, values):
    problem, swept = Case("case", signature).problem, space_of(signature, device, **{key: values}).swept
    assert len({re.sub(r"//.*", "", BACKEND.source(problem, c, device)) for c in swept}) == len(values)


def test_keys_add_up_and_equal_kernels_count_once():
    space = space_of(SQUARE, TILE=(4, 8, 16), GEMV_WORKGROUP=(32, 64), sgmatConfig=(0, 1, 2, 10, 13))
    assert [candidate.family for candidate in space.swept] == ["tiled"] * 3 + ["square"] * 3


def test_sgmat_config_sets_the_tile_of_either_family():
    space = space_of(SQUARE, sgmatConfig=(7,))
    tiling = BACKEND.resolve(space.swept[0])[1]
    assert (space.swept[0].family, tiling.rows, tiling.columns, tiling.depth) == ("tiled", 64, 48, 32)
    assert "macro tile of the register-tiled family" in space.notes[0]

    space = space_of(SQUARE, WITH_MATRICES, sgmatConfig=(7,))
    tiling = BACKEND.resolve(space.swept[0])[1]
    assert (space.swept[0].family, tiling.rows, tiling.columns, tiling.depth) == (
        "subgroup_matrix",
        64,
        48,
        32,
    )
    assert space.notes == ()


def test_a_key_of_another_class_of_problem_is_not_used():
    case = Case(
        "case", int8(64, 256, 128), tunables={"DP4A_LARGE_TILE_M": (16,), "TILE_M": (16,), "TILE": (4,)}
    )
    assert BACKEND.tunables_used(case, DESCRIBED) == {"TILE_M"}


def test_keys_that_are_not_named_keep_their_upstream_defaults():
    space = space_of(int8(256, 1024, 1024), DP4A_LARGE_TILE_M=(16,))
    assert [c.config for c in space.swept] == [{"tile_m": 16, "tile_n": 128, "words": 16}]
    assert [c.config for c in space.defaults] == [{"tile_m": 32, "tile_n": 128, "words": 16}]


def test_a_pin_rules_out_other_kernels_and_a_sweep_of_one_does_not():
    assert [str(c) for c in space_of(SQUARE, TILE=Pin([4]), sgmatConfig=(0, 2)).pinned] == ["square tile=4"]
    assert space_of(SQUARE, TILE=(4,)).pinned == ()


@pytest.mark.parametrize(
    ("value", "reason"), [(64, "4096 invocations"), (0, "at least 1"), ("big", "whole number")]
)
def test_an_impossible_value_is_reported(value, reason):
    space = space_of(SQUARE, TILE=(8, value))
    assert len(space.swept) == 1
    assert reason in space.notes[0]
    with pytest.raises(UnsupportedError, match=f"pinned TILE={value}: .*{reason}"):
        space_of(SQUARE, TILE=Pin([value]))


@pytest.mark.parametrize("suite", ["gemm", "matmulinteger", "trilu"])
def test_every_key_of_the_reference_suites_is_used(shared, suite):
    cases = load_cases([shared / f"inputs/clean/{suite}.bench.json"], Selection()).cases
    used = {key for case in cases for key in BACKEND.tunables_used(case, DESCRIBED)}
    assert used == {key for case in cases for key in case.tunables} != set()
    assert not any(
        "left out" in note for case in cases for note in BACKEND.input_space(case, DESCRIBED).notes
    )
