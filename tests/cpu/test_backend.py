"""The search space, memory and the disk cache."""

import ctypes
import mmap
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from array_helpers import launch
from cpu.drawn import (
    ALL_FORMS,
    BACKEND,
    HOST,
    device_with,
    draw_any,
    draw_candidate,
    draw_product,
    layout_of,
    runs_here,
)

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.isa import isa_of
from tilewright.backends.cpu.families.splits import BUFFER_LIMIT
from tilewright.kernel.candidate import Candidate
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def product(m, n, k, dtype="float32", batch=(), trans_a=False, trans_b=False, packed=False):
    a = Layout.dense(DTYPES[dtype], (*batch, k, m) if trans_a else (*batch, m, k))
    b = Layout.dense(DTYPES[dtype], (*batch, n, k) if trans_b else (*batch, k, n))
    op = "MatMulInteger" if "int" in dtype else "MatMul"
    return lower(Signature(op, a, b, trans_a=trans_a, trans_b=trans_b, packed=packed)).problem


def test_every_problem_has_a_default_whose_memory_is_bounded():
    rng = np.random.default_rng(0)
    for _ in range(400):
        m, n, k = (int(2 ** rng.uniform(0, 24)) for _ in range(3))
        dtype = rng.choice(["float32", "float16", "float64", "int8"])
        problem = product(m, n, k, dtype, [(), (7,)][rng.integers(2)], *(rng.random(3) < (0.4, 0.5, 0.2)))
        device = device_with(ALL_FORMS[rng.integers(len(ALL_FORMS))], int(rng.choice([1, 2, 7, 16, 192])))
        device = replace(device, cache_bytes=(32 << 10, int(rng.choice([256, 1280, 16384])) << 10, 8 << 20))
        ranked = BACKEND.ranked(problem, device)
        assert ranked, (problem, device)
        for candidate in (ranked[0], ranked[-1]):
            assert BACKEND.workspace_bytes(problem, candidate, device) <= 3 * BUFFER_LIMIT * device.units


@pytest.mark.parametrize(
    "problem",
    [
        product(2048, 2048, 2048),
        product(32, 4096, 512, trans_b=True),
        product(4096, 64, 512),
        product(64, 64, 100_000),
        product(1, 4096, 4096),
        product(1, 4096, 4096, trans_b=True),
        product(1, 2, 8_000_000),
        product(1, 2, 8_000_000, trans_b=True),
        product(128, 128, 32, batch=(96,)),
        product(512, 4096, 4096, "int8"),
    ],
    ids=lambda problem: f"{problem.m}x{problem.n}x{problem.k}",
)
def test_the_default_keeps_sixteen_threads_busy(problem):
    device = replace(HOST, units=16)
    stage = BACKEND.program(problem, BACKEND.ranked(problem, device)[0], device).stages[0]
    assert stage.threads == 16
    assert stage.tasks / (16 * -(-stage.tasks // 16)) >= 0.85


def test_a_tiny_product_uses_no_threads_and_no_packing():
    device = replace(HOST, units=16)
    program = BACKEND.program(product(16, 32, 16), BACKEND.ranked(product(16, 32, 16), device)[0], device)
    assert (program.threads, program.params["pack_x"], program.params["pack_y"]) == (1, 0, 0)


def test_split_sums_give_the_same_bits_on_any_number_of_threads():
    drawn = draw_product(np.random.default_rng(3), False, (3, 40, 20_000), np.float32)
    device, results = replace(HOST, units=5), []
    default = BACKEND.ranked(drawn.problem, device)[0]
    for threads in (1, 5, 2, 5, 5):
        drawn.run(Candidate.of(default.family, default.config | {"slices": 5, "threads": threads}), device)
        results.append(drawn.verify(threads).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("k", [5, 333])
def test_dot_products_give_the_same_bits_wherever_b_lies(dtype, k):
    rng, problem, results = np.random.default_rng(0), product(2, 9, k, dtype, trans_b=True), set()
    a, b, out = rng.standard_normal((2, k)).astype(dtype), rng.standard_normal(9 * k), np.empty((2, 9), dtype)
    candidate = next(c for c in BACKEND.ranked(problem, HOST) if c.family == "gemv_dot")
    kernel = BACKEND.load(problem, candidate, HOST)
    for shift in range(16):
        moved = np.full(b.size + 32, np.nan, dtype)[shift:]
        moved[: b.size] = b
        launch(kernel, a=a, b=moved, out=out)
        results.add(out.tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(out, a @ b.reshape(9, k).T, atol=0.05)


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
@pytest.mark.parametrize("isa", dict.fromkeys([isa_of(HOST), *filter(runs_here, ALL_FORMS[3::3])]), ids=repr)
def test_nothing_is_read_past_the_end_of_an_input(isa):
    def before_a_forbidden_page(array):
        size = layout_of(array).span * array.itemsize
        end = size + -size % mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), mmap.PAGESIZE, 0)
        moved = np.ndarray(array.shape, array.dtype, memory, end - size, array.strides)
        moved[...] = array
        return moved

    # The problems of the test of each isa, so their code is already compiled.
    device, rng = device_with(isa), np.random.default_rng(ALL_FORMS.index(isa))
    for number in range(60 if isa == isa_of(HOST) else 20):
        drawn = draw_any(rng, number)
        candidate = draw_candidate(rng, drawn.problem, device)
        for name, array in drawn.operands.items():
            if name != "out" and array is not None and array.size:
                drawn.operands[name] = before_a_forbidden_page(array)
        drawn.run(candidate, device)
        drawn.verify(candidate)


def test_offsets_have_64_bits():
    # Untouched pages take no memory.
    def far_apart(dtype):
        memory = np.frombuffer(mmap.mmap(-1, (2 << 32) * np.dtype(dtype).itemsize // 2 + 4096), dtype)
        return np.lib.stride_tricks.as_strided(memory, (3, 3), (memory.itemsize << 31, memory.itemsize))

    a, b, out = far_apart(np.int8), far_apart(np.int8).T, np.empty((3, 3), np.int32)
    a[...], b[...] = np.arange(9).reshape(3, 3), np.arange(9).reshape(3, 3) - 4
    problem = lower(Signature("MatMulInteger", layout_of(a), layout_of(b))).problem
    for candidate in {c.family: c for c in BACKEND.ranked(problem, HOST)}.values():
        launch(BACKEND.load(problem, candidate, HOST), a=a, b=b, out=out)
        np.testing.assert_array_equal(out, a.astype(int) @ b)
    masked = far_apart(np.int8)
    problem = lower(Signature("Trilu", layout_of(a), out=layout_of(masked))).problem
    for candidate in BACKEND.ranked(problem, HOST):
        launch(BACKEND.load(problem, candidate, HOST), a=a, out=masked, diagonal=-1)
        np.testing.assert_array_equal(masked, np.triu(a, -1))


def test_shapes_with_the_same_edges_share_their_code():
    candidate = BACKEND.ranked(product(240, 960, 512), HOST)[0]
    first, second = product(240, 960, 512), product(480, 1920, 77)
    assert BACKEND.compile_key(first, candidate, HOST) == BACKEND.compile_key(second, candidate, HOST)
    assert BACKEND.source_hash(first, candidate, HOST) != BACKEND.source_hash(second, candidate, HOST)


def test_the_disk_cache_is_read_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    problem = product(6, 16, 8)
    candidate = BACKEND.ranked(problem, HOST)[0]
    routines = BACKEND.program(problem, candidate, HOST).routines
    BACKEND.compile(problem, candidate, HOST)
    with monkeypatch.context() as patch:
        patch.delattr(jit, "compile_object")
        objects = [jit.cached_object(routine) for routine in routines]
    for path in (tmp_path / "cpu").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert [jit.cached_object(routine) for routine in routines] == objects
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(path))  # A file, so nothing can be written under it.
    assert jit.cached_object(routines[0]) == objects[0]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"tile_columns": 3}, "whole vectors"),
        ({"tile_rows": 40}, "registers"),
        ({"depth": 0}, "at least 1"),
        ({"threads": 9999}, "9999 threads"),
        ({"depth": 4096, "block_columns": 4096}, "buffer"),
        ({"pack_x": False}, "in place"),
    ],
)
def test_an_illegal_config_is_refused_with_its_reason(change, reason):
    problem = product(4096, 4096, 4096, "float16")
    config = next(c for c in BACKEND.ranked(problem, HOST) if c.family == "tiled").config
    with pytest.raises(UnsupportedError, match=reason):
        BACKEND.load(problem, Candidate.of("tiled", config | change), HOST)


FRAGMENTED = """
import mmap, numpy as np, tilewright as tw
from tilewright.backends.cpu.codegen import jit

def reserved(pages):
    return mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE, prot=0)

def after_opening_one_gap(routine, cached_object=jit.cached_object):
    code = cached_object(routine)
    held.extend(reserved(1) for _ in range(64))
    held.pop(30000).close()  # One section fits here, and the next lands beyond the 5 GiB.
    return code

tw.trilu(np.ones((2, 2)))
held = [*(reserved(1) for _ in range(40000)), reserved(5 << 18)]
jit.cached_object = after_opening_one_gap
for n in range(2, 12):
    a = np.random.default_rng(n).integers(-9, 9, (n, 9 * n), "int8")
    assert (tw.matmul_integer(a, a.T, 1, 2) == (a.astype(int) - 1) @ (a.T - 2)).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux puts new mappings")
def test_kernels_load_into_a_fragmented_address_space():
    done = subprocess.run([sys.executable, "-c", FRAGMENTED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
