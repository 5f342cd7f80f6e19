"""Any blocking that was made for the most rows of a range is right for fewer."""

import numpy as np
from array_helpers import launch
from cpu.drawn import BACKEND, GUARD, HOST, device_with, draw_candidate, filled, laid_out, layout_of, pick

from tilewright.backends.cpu.codegen.isa import isa_of
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature


def test_drawn_blockings():
    rng, device, seen = np.random.default_rng(0), device_with(isa_of(HOST)), set()
    for _ in range(40):
        most, n, k = pick(rng, 4, 16, 64, 128), pick(rng, 3, 37, 150), pick(rng, 7, 130, 600)
        stack, packed = pick(rng, (), (), (2,)), pick(rng, False, False, True)
        a = rng.integers(-4, 5, (most, k)).astype("float32")
        b = laid_out((*stack, k, n), "float32", pick(rng, "rows", "columns"))
        b[...] = rng.integers(-4, 5, b.shape)
        bias, out = (
            np.round(filled(rng, (most, n), "float32", "rows")),
            np.empty((*stack, most, n), "float32"),
        )
        problem = lower(Signature("MatMul", *map(layout_of, (a, b, bias)), packed=packed)).problem
        candidate = draw_candidate(rng, problem, device)
        kernels = BACKEND.load_range(problem, 2, candidate, device)
        seen.add((candidate.config["swap"], candidate.config["slices"] > 1))
        for rows in (2, most - 1, int(rng.integers(2, most))):
            out.view(np.uint8)[...] = GUARD
            used, rest = np.split(out.reshape(-1), [out.size // most * rows])
            launch(kernels(rows), a=a, b=BACKEND.pack(b, device) if packed else b, bias=bias, out=out)
            assert np.array_equal(used, (a[:rows] @ b + bias[:rows]).ravel()), (candidate, problem, rows)
            assert (rest.view(np.uint8) == GUARD).all()
    assert len(seen) == 4
