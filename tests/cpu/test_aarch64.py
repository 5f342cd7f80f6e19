"""The AArch64 ISAs, under qemu-user."""

import numpy as np
import pytest
from cpu.drawn import device_with, draw_any, draw_candidate, draw_quantised
from cpu.emulated_arm import run_emulated, skip_without_qemu

from tilewright.backends.cpu.codegen.isa import ISAS, portable_isa


@pytest.fixture(autouse=True)
def qemu():
    skip_without_qemu()


@pytest.mark.parametrize(
    "isa", [*(isa for isa in ISAS if isa.machine == "aarch64"), portable_isa("aarch64")], ids=repr
)
def test_drawn_problems(isa, tmp_path):
    device, rng = device_with(isa), np.random.default_rng(len(isa.name))
    for number in range(25 if isa.name == "neon_dot" else 10):
        drawn = draw_any(rng, number)
        candidate = draw_candidate(rng, drawn.problem, device)
        run_emulated(drawn, candidate, device, isa, tmp_path)
        drawn.verify(f"{candidate} on {drawn.problem}")


@pytest.mark.thorough
@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa.machine == "aarch64"], ids=repr)
def test_drawn_quantised_weights(isa, tmp_path):
    device, rng = device_with(isa), np.random.default_rng(len(isa.name))
    for _ in range(25 if isa.name == "neon_dot" else 8):
        drawn = draw_quantised(rng)
        candidate = draw_candidate(rng, drawn.problem, device)
        run_emulated(drawn, candidate, device, isa, tmp_path)
        drawn.verify(f"{candidate} on {drawn.problem}")
