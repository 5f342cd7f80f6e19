"""The matrix units: run where this processor has them, Arm's under qemu, and AMX's otherwise in software."""

import ctypes
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cpu.drawn import (
    BACKEND,
    HOST,
    Drawn,
    device_with,
    draw_candidate,
    draw_grouped,
    draw_product,
    laid_out,
    layout_of,
    pick,
    runs_here,
    skip_unless_it_runs,
)
from cpu.emulated_arm import run_emulated, skip_without_qemu

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.isa import BFLOAT16_ISAS, BYTE_ISAS, ISAS
from tilewright.backends.cpu.measure.probes import AmxChains, Chains
from tilewright.backends.cpu.runtime import host
from tilewright.library.rows import DeviceModel
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

FAMILIES = {"vdpbf16ps": "bf16_pairs", "mmla": "mmla", "amx": "amx"}
AMX = r"@llvm\.x86\.(ldtilecfg|tile\w+|tdp\w+)"
BF16 = ml_dtypes.bfloat16
every_unit = pytest.mark.parametrize("isa", [*BFLOAT16_ISAS, *BYTE_ISAS], ids=repr)


@pytest.fixture(scope="module")
def software_amx(tmp_path_factory):
    """A `module_text` that calls functions in place of the instructions."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("amx") / "amx.so"
    source = Path(__file__).with_name("amx.c")
    subprocess.run(["cc", "-O2", "-mfma", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
    functions, module_text = ctypes.CDLL(library), jit.module_text

    def address(match):
        return f"inttoptr (i64 {ctypes.cast(functions[f'amx_{match[1]}'], ctypes.c_void_p).value} to ptr)"

    return lambda routines: re.sub(AMX, address, re.sub(f"declare void {AMX}.*", "", module_text(routines)))


@pytest.fixture
def run(isa, request, monkeypatch, tmp_path):
    if isa.machine == "aarch64" and not runs_here(isa):
        skip_without_qemu()
        return lambda drawn, candidate: run_emulated(drawn, candidate, device_with(isa), isa, tmp_path)
    if isa.matrix_unit == "amx" and not runs_here(isa):
        skip_unless_it_runs(ISAS[0])
        monkeypatch.setattr(jit, "module_text", request.getfixturevalue("software_amx"))
        monkeypatch.setattr(host, "extensions", lambda: isa.features)
    else:
        skip_unless_it_runs(isa)
    return lambda drawn, candidate: drawn.run(candidate, device_with(isa))


def candidate_for(rng, drawn, isa):
    offered = {candidate.family for candidate in BACKEND.ranked(drawn.problem, device_with(isa))}
    families = sorted(family for family in offered if family.startswith(FAMILIES[isa.matrix_unit]))
    return draw_candidate(rng, drawn.problem, device_with(isa), pick(rng, *families, families[-1]))


@every_unit
@pytest.mark.parametrize("count", [5, pytest.param(60, marks=pytest.mark.thorough)])
def test_drawn_problems(isa, run, count):
    rng = np.random.default_rng([count, len(isa.name)])
    for number in range(count):
        if isa in BFLOAT16_ISAS and number % 5 == 4:
            drawn = draw_grouped(rng, BF16)
        else:
            drawn = draw_product(rng, isa in BYTE_ISAS, dtype=BF16, packed=bool(number % 2))
        candidate = candidate_for(rng, drawn, isa)
        run(drawn, candidate)
        drawn.verify(f"{candidate} on {drawn.problem}")


@pytest.mark.parametrize("isa", BFLOAT16_ISAS, ids=repr)
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.thorough) for x in range(1, 6))])
def test_nothing_subnormal_is_flushed(isa, run, seed):
    """Each term is a power of two, so the sums are exact."""
    rng, (m, n, k) = np.random.default_rng(seed), (37, 70, 75)
    a, b = (laid_out(shape, BF16, pick(rng, "rows", "columns", "strided")) for shape in ((m, k), (k, n)))
    a[...], b[...] = 0, 0
    terms = [
        [(2.0**-130, 2.0**100)],
        [(2.0**90, -(2.0**-133))],
        [(2.0**-70, 2.0**-60)],
        [(2.0**-60, 2.0**-66), (1.5 * 2.0**-60, -(2.0**-66))],  # Normal products, and a sum that is not.
        [(np.inf, 2.0**-130)],
    ]
    out = laid_out((m, n), np.float32, "rows")
    signature = Signature("Gemm", layout_of(a), layout_of(b), out=layout_of(out), extended=True)
    problem = lower(replace(signature, packed=bool(seed % 2))).problem
    for own in terms:
        a[...], b[...] = 0, 0
        row, column, first = rng.integers(m), rng.integers(n), pick(rng, 0, 33, k - len(own))
        for place, (x, y) in enumerate(own, first):
            a[row, place], b[place, :] = x, 1
            b[place, column] = y
        expected = np.einsum("ik,kj->ijk", a.astype(np.float64), b.astype(np.float64)).sum(-1)
        drawn = Drawn(problem, {"a": a, "b": b, "out": out}, (1.0, 1.0), expected.astype(np.float32))
        candidate = candidate_for(rng, drawn, isa)
        run(drawn, candidate)
        assert out[row, column] != 0
        np.testing.assert_array_equal(out, drawn.expected, f"{own} by {candidate}")


@every_unit
def test_each_unit_compiles_to_its_own_instruction(isa):
    rng, device = np.random.default_rng(1), device_with(isa)
    drawn = draw_product(rng, isa in BYTE_ISAS, (48, 64, 64), BF16)
    candidate, machine = candidate_for(rng, drawn, isa), jit._target_machine(isa)
    listing = machine.emit_assembly(jit._optimised(BACKEND.source(drawn.problem, candidate, device), machine))
    wanted = {"vdpbf16ps": "vdpbf16ps", "mmla": "(s|u|bf)mmla", "amx": r"(?s)ldtilecfg.*tilerelease.*tdpb"}
    assert re.search(wanted[isa.matrix_unit], listing)
    chains = (AmxChains if isa.matrix_unit == "amx" else Chains)(isa, drawn.problem.b.dtype.name)
    assert re.search("dpb|mmla", machine.emit_assembly(jit._optimised(jit.module_text([chains]), machine)))
    assert not re.search(r"mem(cpy|set)|__(extend|trunc|gnu)", listing), "calls a run-time library"
    if not runs_here(isa):
        with pytest.raises(UnsupportedError, match=f"lacks .*{isa.features[-1]}"):
            BACKEND.load(drawn.problem, candidate, device)


@every_unit
@pytest.mark.parametrize("architecture", ["znver4", "sapphirerapids"])
def test_a_unit_is_a_default_only_where_it_was_measured(isa, architecture):
    device = replace(device_with(isa), architecture=architecture)
    problem = draw_product(np.random.default_rng(0), isa in BYTE_ISAS, (300, 300, 300), BF16).problem
    families = [candidate.family for candidate in BACKEND.ranked(problem, device)]
    is_read_in_place = problem.packed and isa.matrix_unit == "amx"
    assert ("amx_packed" if is_read_in_place else FAMILIES[isa.matrix_unit]) in families
    is_measured = isa.matrix_unit == "amx" or (isa.name, architecture) == ("avx512_bf16", "znver4")
    assert families[0].startswith(tuple(FAMILIES.values())) == is_measured


def test_a_library_s_winners_still_apply_where_a_matrix_unit_is_now_known():
    assert not {"avx512bf16", "amx-tile", "i8mm", "bf16"} & set(HOST.features)
    assert DeviceModel.of(replace(HOST, extensions=("amx-tile",))) == DeviceModel.of(HOST)


def test_amx_is_left_out_if_the_system_refuses_it(monkeypatch):
    monkeypatch.setattr(host, "_reported", lambda: ("x86_64", {"avx512bf16", "amx-tile", "amx-int8"}))
    monkeypatch.setattr(host, "AMX_REQUEST", (*host.AMX_REQUEST[:2], 63))  # No such state exists.
    assert host.extensions.__wrapped__() == ("avx512bf16",)
