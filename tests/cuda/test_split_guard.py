"""The split of float32 into float16: which data sends a tile down the full-range path, and which does not."""

from dataclasses import replace

import numpy as np
import pytest
from array_helpers import launch, layout_of
from conformance.target import Target, data, near_product
from cuda_devices import gemm

from tilewright.dispatch.dispatcher import Dispatcher
from tilewright.kernel.candidate import Candidate
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

torch = pytest.importorskip("torch")
pytest.importorskip("triton")


@pytest.fixture(scope="module")
def target():
    return Target("cuda")


def flagged_tiles(target, a, b):
    from tilewright.backends.cuda.runner import Runner

    (m, k), n = a.shape, len(b)
    problem = gemm("f32", m, n, k)
    candidate = next(
        c for c in target.backend.ranked(problem, target.device) if c.family.startswith("split_f16")
    )
    program = target.backend.program(problem, candidate, target.device)
    arrays = {
        "a": a,
        "b": b,
        "out": np.empty((m, n), np.float32),
        "workspace": np.empty(program.workspace_bytes, "u1"),
    }
    tensors = {role: target.native(array) for role, array in arrays.items()}
    launch(
        Runner.of(replace(program, launches=program.launches[:-1], workspace_bytes=0), target.device),
        **tensors,
    )
    arguments = program.launches[-1].arguments
    flags = tensors["workspace"][arguments["flags"].byte_offset :].view(torch.int32)
    return int(flags[: arguments["tiles"].value].sum())


def split_products(target, a, b):
    results = [call() for name, call in target.kernels("matmul", a, b) if str(name).startswith("split_f16")]
    assert results
    return [result.cpu().numpy() for result in results]


def like_activations(rows, k, seed):
    draw = np.random.default_rng(seed).random((rows, k))
    scales = np.select([draw < 1e-3, draw < 2e-3, draw < 0.5], [1e-12, 1e3, 1], 0)
    return (data("float32", rows, k, seed=seed) * scales).astype(np.float32)


def test_tiny_values_that_cannot_matter_stay_on_the_fast_path(target):
    a, b = like_activations(96, 1024, seed=1), like_activations(96, 1024, seed=2)
    a[5], b[7] = 0, 0
    assert flagged_tiles(target, a, b) == 0


def test_inf_and_nan_stay_on_the_fast_path(target):
    a, b = data("float32", 40, 64), data("float32", 24, 64)
    a[3, 3], b[5, 9] = np.inf, np.nan
    assert flagged_tiles(target, a, b) == 0


def test_only_the_tile_where_a_tiny_value_matters_is_flagged(target):
    a, b = data("float32", 384, 64), data("float32", 384, 64, seed=1)
    a[300, 5], b[10] = 1e-12, 0
    b[10, 5] = 1
    assert flagged_tiles(target, a, b) == 1


def test_inf_alone_in_its_row_times_a_value_that_the_split_drops(target):
    a, b = data("float32", 20, 40), data("float32", 40, 24)
    a[2], b[1] = 0, b[1] * 1e-30
    a[2, 1] = np.inf
    target.expect(near_product(a, b), "matmul", a, b)


def test_a_long_sum_carries_inf_and_nan(target):
    a, b = data("float32", 16, 6400), data("float32", 6400, 16)
    a[1, 70], a[2, 6399], a[3, [10, 6000]], a[4, 0] = np.inf, -np.inf, (np.inf, -np.inf), np.nan
    for result in split_products(target, a, b):
        near_product(a, b)(result)


def test_the_error_of_a_split_product_does_not_grow_with_a_long_k(target):
    a, b = abs(data("float32", 16, 32768)), abs(data("float32", 32768, 16))
    exact = a.astype(np.float64) @ b
    for result in split_products(target, a, b):
        assert np.linalg.norm(result - exact) < 2.5e-7 * np.linalg.norm(exact)


@pytest.mark.parametrize("across_k", [False, True])
def test_each_part_of_k_has_its_own_scales_and_its_own_repairs(target, across_k):
    a, b = data("float32", 2, 20, 8300), data("float32", 2, 24, 8300, seed=1)
    a[..., 4096:] *= 1e20
    b[..., 4096:] *= 1e-20
    a[0, 3, 70], a[0, 4, [10, 8299]] = np.inf, (np.inf, -np.inf)
    a[1, 5, 5000], b[1, 6] = 1, 0  # Too small for the halves of its part, and all of one output.
    b[1, 6, 5000] = 1
    a, b = (np.ascontiguousarray(x.swapaxes(1, 2)).swapaxes(1, 2) if across_k else x for x in (a, b))
    factors = target.native(a), target.native(b.swapaxes(1, 2))
    problem = lower(Signature("MatMul", *map(layout_of, factors))).problem
    ranked = target.backend.ranked(problem, target.device)
    for parts in (3, 9):
        parted = (Candidate.of(x.family, x.config | {"split": parts}) for x in ranked if "f16" in x.family)
        legal = {x.family: x for x in parted if not target.backend.why_illegal(problem, x, target.device)}
        assert legal
        for candidate in legal.values():
            result = Dispatcher(candidate, target.device).matmul(*factors, backend="cuda")
            near_product(a, b.swapaxes(1, 2))(result.cpu().numpy())
