"""What each back end makes of a tiling that a file wrote."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from cuda_devices import GPUS, H100, gemm, quantised

from tilewright.backends import backend_named, find_device
from tilewright.formats import shorthand
from tilewright.kernel.asked import asked_candidate
from tilewright.measure.workbench import Workbench
from tilewright.problem.asked import AskedKernel, AskedTiling
from tilewright.problem.errors import UnsupportedError

SPLIT = AskedTiling(rows=16, columns=32, depth=16, threads=64, stages=4, split=3, tensor_cores=True)
ONE_ROW = AskedTiling(rows=1, columns=32, depth=128, threads=32, tensor_cores=False)


def device_of(backend):
    try:
        return find_device(backend)
    except UnsupportedError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    ("backend", "dtype", "asked", "kept"),
    [
        ("cuda", "f32", SPLIT, {"rows": 16, "columns": 32, "depth": 16, "warps": 2, "stages": 4, "split": 3}),
        ("cuda", "f32", replace(SPLIT, depth=64, split=1), {"depth": 64, "tensor_cores": True}),
        ("cuda", "f32", ONE_ROW, {"rows": 1, "depth": 128, "warps": 1, "tensor_cores": False}),
        ("cuda", "f16", replace(SPLIT, tensor_cores=False), {"tensor_cores": False}),
        ("cpu", "f32", SPLIT, {"block_rows": 16, "block_columns": 32, "depth": 16, "slices": 3}),
        ("cpu", "f32", ONE_ROW, {"block_rows": 1, "depth": 128}),
        ("webgpu", "f32", SPLIT, {"depth": 16, "split_k": 3, "thread_m": 4, "group_m": 4, "group_n": 16}),
    ],
)
def test_a_written_tiling_is_kept_and_passes_the_check(backend, dtype, asked, kept):
    case, device = (
        shorthand.gemm(dtype, 5 if asked is ONE_ROW else 19, 40, 140, bias=True),
        device_of(backend),
    )
    candidate, note = asked_candidate(backend_named(backend), case.problem, asked, device)
    assert kept.items() <= candidate.config.items()
    assert (note is None) == (backend == "cuda")
    trial = Workbench(case, device).check(candidate)
    assert (trial.outcome, trial.reason) == ("ok", None)


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        (replace(SPLIT, columns=48), "powers of two, and columns is 48"),
        (replace(SPLIT, threads=48), "48 threads are not whole warps"),
        (replace(SPLIT, threads=2048), "more than a block's 1024 threads"),
        (replace(SPLIT, depth=4), "depth of at least 16"),
        (replace(SPLIT, rows=256, columns=256, depth=64), "bytes of shared memory"),
        (replace(SPLIT, rows=128, columns=128, threads=32), "registers"),
        (replace(SPLIT, split=64), "leaves one of 64 parts empty"),
        (AskedKernel("cpu", "tiled", ()), "a kernel of the cpu back end"),
        (AskedKernel("cuda", "retired", ()), "has no kernel retired"),
    ],
)
def test_cuda_says_why_an_entry_is_illegal(asked, reason):
    with pytest.raises(UnsupportedError, match=reason):
        asked_candidate(backend_named("cuda"), gemm("f32", 128, 128, 128), asked, H100)


def test_cuda_never_swaps_the_pipeline_in_silence():
    with pytest.raises(UnsupportedError, match="tensor cores only"):
        asked_candidate(backend_named("cuda"), quantised(8, 64, 256), ONE_ROW, H100)
    with pytest.raises(UnsupportedError, match="take no TF32"):
        asked_candidate(backend_named("cuda"), gemm("f32", 64, 64, 256), SPLIT, GPUS["gfx942"])


def test_an_h100_kernel_has_the_written_grid_warps_stages_and_pipeline():
    pytest.importorskip("triton")
    here = Path(__file__).parent
    paths = os.pathsep.join([str(here.parent), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": paths}
    command = [sys.executable, here / "compile_as_written.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    assert json.loads(done.stdout) == [
        [[2, 6, 8], 8, 4, True, 1],
        [[1, 12, 1], 1, 1, False, 0],
        [[2, 2, 1], 2, 2, False, 0],
    ]
