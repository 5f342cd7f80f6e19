"""Rates that were fitted on an H100 do not carry another card past what it can do."""

from dataclasses import replace

import pytest
from cuda_devices import GPUS, H100, gemm

from tilewright.backends.cuda.backend import BACKEND


def best_us(problem, device):
    return BACKEND.estimate_us(problem, BACKEND.ranked(problem, device)[0], device)


@pytest.mark.parametrize(
    ("architecture", "dtype", "tflops"), [("sm_80", "f16", 312), ("sm_120", "f16", 210), ("sm_120", "f64", 2)]
)
def test_no_estimate_is_past_the_peak_of_products(architecture, dtype, tflops):
    problem = gemm(dtype, 8192, 8192, 8192)
    assert problem.flops / best_us(problem, GPUS[architecture]) < 1.1 * tflops * 1e6


@pytest.mark.parametrize(("architecture", "gb_per_s"), [("sm_75", 320), ("sm_80", 2039), ("sm_120", 1792)])
def test_no_estimate_is_past_the_memory(architecture, gb_per_s):
    problem = gemm("f16", 1, 16384, 16384)
    assert problem.bytes_moved / best_us(problem, GPUS[architecture]) < gb_per_s * 1e3


def test_the_corrections_stay_on_hopper(monkeypatch):
    monkeypatch.setattr("tilewright.kernel.forest._loaded", None)
    problem = gemm("f16", 512, 512, 512)
    assert best_us(problem, replace(GPUS["sm_80"], architecture="sm_999")) > best_us(problem, GPUS["sm_80"])
    with pytest.raises(TypeError):
        best_us(problem, H100)
