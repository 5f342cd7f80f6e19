"""Every isa that this processor can run gives right answers, and every other isa compiles."""

import re
from dataclasses import replace

import ml_dtypes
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
    draw_float8,
    draw_grouped,
    draw_product,
    draw_quantised,
    layout_of,
    runs_here,
    skip_unless_it_runs,
)

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.isa import ISAS, isa_of, portable_isa
from tilewright.backends.cpu.codegen.routine import module_text
from tilewright.backends.cpu.runtime.binding import runtime_routines
from tilewright.problem.blocks import Blocks
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

every_isa = pytest.mark.parametrize("isa", ALL_FORMS, ids=repr)


def by_each_family(isa, op, a, b, out_dtype):
    device, out = device_with(isa), np.empty((a.shape[0], b.shape[1]), out_dtype)
    problem = lower(Signature(op, layout_of(a), layout_of(b))).problem
    for candidate in {c.family: c for c in reversed(BACKEND.ranked(problem, device))}.values():
        out[...] = 1
        launch(BACKEND.load(problem, candidate, device), a=a, b=b, out=out)
        yield out


@every_isa
def test_drawn_problems(isa):
    skip_unless_it_runs(isa)
    device, rng = device_with(isa), np.random.default_rng(ALL_FORMS.index(isa))
    for number in range(100 if isa == isa_of(HOST) else 30):
        drawn = draw_any(rng, number)
        candidate = draw_candidate(rng, drawn.problem, device)
        drawn.run(candidate, device)
        drawn.verify(f"{candidate} on {drawn.problem}")


@every_isa
@pytest.mark.parametrize("count", [5, pytest.param(50, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("draw", [draw_quantised, draw_float8, draw_grouped])
def test_drawn_narrow_and_grouped_operands(isa, draw, count):
    skip_unless_it_runs(isa)
    device, rng = device_with(isa), np.random.default_rng([count, ALL_FORMS.index(isa)])
    for _ in range(count):
        drawn = draw(rng)
        candidate = draw_candidate(rng, drawn.problem, device)
        drawn.run(candidate, device)
        drawn.verify(f"{candidate} on {drawn.problem}")


@every_isa
@pytest.mark.parametrize("bits", [2, 4])
@pytest.mark.parametrize("size", [16, 32, pytest.param(64, marks=pytest.mark.thorough), 128])
def test_long_dot_products_with_rounded_rows(isa, bits, size):
    """Long enough for several runs at once and a rest, with K whole and cut at an odd run."""
    skip_unless_it_runs(isa)
    device, rng = device_with(isa), np.random.default_rng(size)
    drawn = draw_quantised(rng, (2, 19, 4500), Blocks(bits, size, 4500), "int8")
    whole = next(x for x in BACKEND.ranked(drawn.problem, device) if x.family == "gemv_dot")
    for candidate in (
        whole,
        whole.of(whole.family, whole.config | {"depth": 9 * 8 * isa.vector_bytes // bits}),
    ):
        drawn.run(candidate, device)
        drawn.verify(f"{candidate} on {drawn.problem}")


@every_isa
@pytest.mark.parametrize(("x", "y"), [(np.uint8(255), np.int8(127)), (np.int8(-128), np.int8(-128))])
def test_integer_products_do_not_saturate(isa, x, y):
    skip_unless_it_runs(isa)
    for out in by_each_family(isa, "MatMulInteger", np.full((2, 70), x), np.full((70, 16), y), np.int32):
        assert (out == 70 * int(x) * int(y)).all()


@pytest.mark.parametrize("isa", [isa_of(HOST), ALL_FORMS[-1]], ids=repr)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_is_widened_and_rounded_as_numpy_does(isa, dtype):
    b = np.arange(1 << 16, dtype=np.uint16).view(dtype)[None, :]
    a = np.array([[1.0], [1.5], [2.0**-9], [1.3]], dtype)
    with np.errstate(all="ignore"):
        expected = (a.astype(np.float32) * b.astype(np.float32)).astype(dtype).astype(np.float32)
    for out in by_each_family(isa, "MatMul", a, b, dtype):
        np.testing.assert_array_equal(out.astype(np.float32), expected)


@pytest.mark.parametrize(
    ("name", "of_floats", "of_integers"),
    [
        ("avx512_vnni", r"vfmadd\d+ps.*zmm", r"vpdpbusd.*zmm"),
        ("avx512", r"vfmadd\d+ps.*zmm", r"vpmaddwd.*zmm"),
        ("avx2_vnni", r"vfmadd\d+ps.*ymm", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("avx2", r"vfmadd\d+ps.*ymm", r"vpmaddwd.*ymm"),
        ("neon_dot", r"fmla", r"[su]dot"),
        ("neon", r"fmla", r"smull|smlal"),
    ],
)
def test_each_form_compiles_to_its_own_instructions(name, of_floats, of_integers):
    [isa] = (isa for isa in ISAS if isa.name == name)
    device = device_with(isa)
    for integer, instruction in ((False, of_floats), (True, of_integers)):
        problem = draw_product(np.random.default_rng(1), integer, (48, 64, 64), np.float16).problem
        source, machine = (
            BACKEND.source(problem, BACKEND.ranked(problem, device)[0], device),
            jit._target_machine(isa),
        )
        listing = machine.emit_assembly(jit._optimised(source, machine))
        assert re.search(instruction, listing)
        assert ("zmm" in listing) == name.startswith("avx512")
        assert not re.search(r"mem(cpy|set)|__(extend|trunc|gnu)", listing), "calls a run-time library"


@pytest.mark.parametrize("isa", [*ISAS, portable_isa("riscv64")], ids=repr)
def test_drawn_problems_compile_for_other_processors(isa):
    if runs_here(isa):
        pytest.skip("this processor runs the isa, which says more")
    device, rng = device_with(isa), np.random.default_rng(7)
    for number in range(10):
        narrow = draw_quantised if number < 8 else draw_float8
        problem = (draw_any(rng, number) if number < 5 else narrow(rng)).problem
        candidate = draw_candidate(rng, problem, device)
        assert jit.compile_object(BACKEND.source(problem, candidate, device), isa)
    assert jit.compile_object(module_text(runtime_routines(isa.machine)), isa)
    with pytest.raises(UnsupportedError, match="cannot run"):
        BACKEND.load(problem, candidate, device)


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("x86_64", "portable"),
        ("x86_64 avx2 fma", "portable"),
        ("x86_64 avx2 f16c fma avx512f", "avx2"),
        ("x86_64 avx2 f16c fma avxvnni", "avx2_vnni"),
        ("x86_64 avx2 f16c fma avx512f avx512bw avx512dq avx512vl", "avx512"),
        ("aarch64 neon", "neon"),
        ("aarch64 dotprod neon", "neon_dot"),
        ("powerpc64le", "portable"),
    ],
)
def test_the_form_follows_from_the_features(features, name):
    assert isa_of(replace(HOST, features=tuple(features.split()))).name == name
