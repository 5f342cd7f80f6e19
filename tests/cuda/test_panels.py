"""A product whose prepared factors are too large runs as panels, in a bounded workspace."""

import pytest
from conformance.target import Target
from cuda_devices import H100, dense, gemm, quantised

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.codegen import panels
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature

HUGE = {
    "square": gemm("f32", 16384, 16384, 16384),
    "tall": gemm("f32", 1_500_001, 512, 512, trans_b=False),
    "packed": gemm("f32", 100_000, 4096, 4096, packed=True),
    "batch": lower(Signature("MatMul", dense("f32", 999, 512, 512), dense("f32", 999, 512, 512))).problem,
    "int8": quantised(30000, 30000, 30000),
}
SMALL = {
    "rows-and-columns": Signature(
        "Gemm", dense("f32", 130, 24), dense("f32", 24, 141), dense("f32", 130, 141)
    ),
    "packed": Signature(
        "Gemm", dense("f32", 150, 24), dense("f32", 24, 70), dense("f32", 150, 1), packed=True
    ),
    "batch": Signature(
        "Gemm", dense("f32", 70, 3, 9), dense("f32", 70, 9, 5), dense("f32", 70, 1, 5), extended=True
    ),
    "zero-points": Signature(
        "MatMulInteger",
        dense("u8", 130, 40),
        dense("u8", 40, 141),
        a_zero=dense("u8", 130),
        b_zero=dense("u8", 141),
    ),
}


@pytest.mark.parametrize("problem", HUGE.values(), ids=HUGE)
def test_the_workspace_is_bounded(problem):
    leaders = {c.family: c for c in reversed(BACKEND.ranked(problem, H100)) if "split" not in c.config}
    sizes = [BACKEND.workspace_bytes(problem, candidate, H100) for candidate in leaders.values()]
    assert 100 << 20 < max(sizes) < 522 << 20


@pytest.mark.parametrize("signature", SMALL.values(), ids=SMALL)
def test_panels_make_up_the_product(signature, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(panels, "MOST_PREPARED_BYTES", 0)
    monkeypatch.setattr(panels, "_LINES", 32)
    target, problem = Target("cuda"), lower(signature).problem
    programs = [
        BACKEND.program(problem, candidate, target.device) for candidate in target.candidates(problem)
    ]
    assert max(len(program.launches) for program in programs) > 4
    target.check(signature)
