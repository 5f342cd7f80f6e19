"""Every family compiles, with no device, for each architecture that it claims."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cuda_devices import GPUS
from pipeline_kinds import PIPELINED

from tilewright.backends.cuda.backend import BACKEND

pytest.importorskip("triton")

HOPPER_ONLY = {"tma", "staged", "split_f16_tma", "split_f16_joined", "int4_few_rows", "int4_tma"}
WITHOUT_TENSOR_CORES = {"trilu", "f64-vector", "int4-vector", "int4-short-blocks", "tiny-batches"}
NEVER_RANKED = {"as_written"}


def compiled_within_limits(architecture, *problem):
    here = Path(__file__).parent
    paths = os.pathsep.join([str(here.parent), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths}
    command = [sys.executable, here / "compile_for.py", architecture, *problem]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]

    kernels = json.loads(done.stdout)
    for kernel in kernels:
        assert kernel["shared_bytes"] <= GPUS[architecture].shared_bytes, kernel
        assert kernel["tensor_memory"] <= 512, kernel
        assert not kernel["serialised"], kernel
        assert not kernel["flushes"], kernel
        assert kernel["launches_as_triton_does"], kernel
        is_plain = kernel["problem"] in WITHOUT_TENSOR_CORES or kernel["family"] == "gemv"
        if not is_plain and architecture != "sm_75":
            assert kernel["tensor_cores"], kernel
    return kernels


@pytest.mark.thorough
@pytest.mark.parametrize("architecture", GPUS)
def test_each_family_compiles_within_the_device_limits(architecture):
    expected = {family.name for family in BACKEND.families} - NEVER_RANKED
    expected -= HOPPER_ONLY if architecture != "sm_90" else set()
    expected -= {"split_f16"} if architecture in ("sm_75", "gfx90a") else set()
    assert {kernel["family"] for kernel in compiled_within_limits(architecture)} == expected


@pytest.mark.thorough
@pytest.mark.parametrize("name", PIPELINED)
def test_each_form_of_the_pipelined_loop_compiles(name):
    assert compiled_within_limits("sm_90", name)
