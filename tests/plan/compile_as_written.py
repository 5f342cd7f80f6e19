"""Compiles written tilings for an H100, and prints what came out. A Triton that interprets cannot compile."""

import json
import re

from cuda_devices import H100, gemm

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.kernel.asked import asked_candidate
from tilewright.problem.asked import AskedTiling

WRITTEN = [
    (gemm("f32", 128, 384, 1536, bias=True, packed=True), AskedTiling(64, 64, 32, 256, 4, 8, True)),
    (gemm("f32", 1, 384, 384, bias=True, packed=True), AskedTiling(1, 32, 128, 32, None, 1, False)),
    (gemm("f16", 64, 64, 64), AskedTiling(32, 32, 16, 64, 2, 1, False)),
]


def compiled(problem, asked):
    candidate, _ = asked_candidate(BACKEND, problem, asked, H100)
    loop, *rest = BACKEND.program(problem, candidate, H100).launches
    kernel = triton_kernel(loop, H100).compile(H100.architecture)
    tensor_cores = bool(re.search(r"wgmma\.mma_async|mma\.sync", kernel.asm["ptx"]))
    return [loop.grid, kernel.metadata.num_warps, kernel.metadata.num_stages, tensor_cores, len(rest)]


if __name__ == "__main__":
    print(json.dumps([compiled(*written) for written in WRITTEN]))
