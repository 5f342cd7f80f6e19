"""The register-tiled family takes each of its parameters literally."""

import random
import re
from dataclasses import fields, replace

import pytest
from conformance.test_edge_shapes import gemm, integer
from webgpu.kernels import BACKEND, DESCRIBED, assert_correct, named

from tilewright.backends.webgpu.codegen.tiled import Tiling
from tilewright.problem.lowering import lower

PLAIN = Tiling(4, 4, 8, 8, 8)


def body(signature, tiling):
    source = BACKEND.source(lower(signature).problem, named("tiled", tiling), DESCRIBED)
    return re.sub(r"//.*", "", source)


def test_every_parameter_changes_the_kernel():
    changes = {
        **{
            "thread_m": 7,
            "thread_n": 8,
            "group_m": 4,
            "group_n": 16,
            "depth": 16,
            "group_k": 2,
            "split_k": 2,
        },
        **{"vector_width": 2, "read_width": 2, "pad_a": 4, "pad_b": 4, "order": -4, "edge": "branch"},
        **{"prefetch_global": False, "double_buffer": True, "prefetch_local": True},
    }
    assert changes.keys() == {field.name for field in fields(Tiling)}
    tilings = [PLAIN, *(replace(PLAIN, **{name: value}) for name, value in changes.items())]
    assert len({body(gemm("f32", 256, 256, 64), tiling) for tiling in tilings}) == len(tilings)


def test_a_thread_tile_of_7_by_8_has_56_sums():
    source = body(gemm("f32", 196, 64, 32), Tiling(7, 8, 4, 8, 8, vector_width=1))
    assert len(re.findall(r"var sum\d+_\d+ = f32\(\)", source)) == 56
    assert "@workgroup_size(32)" in source


def test_sizes_of_one_alignment_share_their_source():
    assert body(gemm("f32", 192, 1024, 256), PLAIN) == body(gemm("f32", 196, 512, 64), PLAIN)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"group_m": 64, "group_n": 32}, "2048 invocations"),
        ({"depth": 256}, "bytes of workgroup memory"),
        ({"group_k": 3}, "cannot be shared"),
        ({"edge": "none"}, "do not divide"),
        ({"edge": "wrap"}, "edge is one of"),
        ({"thread_m": 0}, "thread_m must be"),
        ({"vector_width": 3}, "vector_width"),
        ({"thread_m": 64, "thread_n": 64}, "unrolls"),
    ],
)
def test_an_illegal_tiling_says_why(change, reason):
    problem = lower(gemm("f32", 50, 64, 64)).problem
    assert reason in BACKEND.why_illegal(problem, named("tiled", replace(PLAIN, **change)), DESCRIBED)


def test_7_by_8_without_edge_guards(device):
    tiling = Tiling(7, 8, 4, 4, 2, vector_width=1, edge="none", prefetch_local=True)
    assert_correct(gemm("f32", 56, 64, 10, "a"), device, named("tiled", tiling))


def test_the_shape_that_large_gpus_use(device):
    assert_correct(gemm("f32", 130, 132, 12, "b"), device, named("tiled", Tiling(8, 8, 16, 16, 4, pad_a=4)))


@pytest.mark.parametrize("seed", range(12))
def test_drawn_tilings(device, seed):
    pick = random.Random(seed).choice
    m, n, k = pick((21, 40, 67)), pick((19, 36, 72)), pick((5, 32, 74))
    if seed % 3 == 2:
        signature = integer(pick(("u8", "s8")), (2, m, k), pick(("u8", "s8")), (2, k, n), (m,), (n,))
    else:
        signature = gemm(("f32", "f16")[seed % 3], m, n, k, pick(("", "a", "b", "ab")), bias=(n,))
    group_k = pick((1, 2, 3))
    tiling = Tiling(
        *(
            pick((1, 2, 3, 4)),
            pick((1, 2, 4, 6)),
            pick((2, 3, 4)),
            pick((4, 5, 16)),
            group_k * pick((1, 2)),
            group_k,
        ),
        split_k=pick((1, 2, 5)),
        vector_width=pick((1, 2, 4)),
        read_width=pick((1, 2, 4)),
        pad_a=pick((0, 1, 4)),
        pad_b=pick((0, 1, 4)),
        prefetch_global=pick((False, True)),
        double_buffer=pick((False, True)),
        prefetch_local=pick((False, True)),
        order=pick((0, 2, -3)),
        edge=pick(("branch", "shift")),
    )
    assert_correct(signature, device, named("tiled", tiling))
