"""Compiles the best config of each family for one architecture, and prints what came out as JSON.

It runs as a process of its own, because a Triton that interprets cannot also compile.
"""

import json
import re
import sys
from itertools import pairwise

from cuda_devices import GPUS, dense, gemm, quantised, shared_left, trilu
from pipeline_kinds import PIPELINED, one_of_each_kind
from recorded_launches import launches_as_triton_does

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.codegen.complex_pass import pass_program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.formats import shorthand
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature


def fused(dtype, result, activation, *arguments):
    vectors = {"scale_a": dense("f32", 200, 1), "scale_vector": dense("f32", 256), "scale_out": dense("f32")}
    options = {"activation": activation, "activation_arguments": arguments, "bias_vector": dense("bf16", 256)}
    return gemm(dtype, 200, 256, 128, extended=True, out=dense(result, 200, 256), **vectors, **options)


EVERYWHERE = {
    "f32": gemm("f32", 1000, 1504, 1024, bias=True),
    "f16": gemm("f16", 2048, 2048, 2048, trans_b=False),
    "bf16-odd": gemm("bf16", 200, 204, 2046),
    "int8": quantised(600, 1024, 1030),
    "f64-vector": gemm("f64", 1, 300, 50000),
    "tiny-batches": lower(Signature("MatMul", dense("f32", 9000, 3, 3), dense("f32", 9000, 3, 3))).problem,
    "trilu": trilu("f16", 4, 333, 333),
    "int4": shorthand.quantised("bf16", 40, 1000, 2080, block_size=128).problem,
    "fp8": shorthand.scaled_float8("e4m3", 40, 1000, 2048).problem,
    "grouped": shorthand.grouped(shorthand.gemm("bf16", 1000, 512, 1024), 20).problem,
}
ON_HOPPER = {
    "f32-long-k": gemm("f32", 40, 520, 9000, trans_b=False),
    "f32-chunks": gemm("f32", 2000, 2048, 9000),
    "f32-shared-factor": shared_left(40, 520, 100, 264),
    "tf32": gemm("f32", 512, 512, 128, precision="tf32"),
    "bf16-64-bit": gemm("bf16", 70000, 40000, 64),
    "f32-gelu": gemm("f32", 200, 256, 128, bias=True, extended=True, activation="gelu"),
    "int8-scaled": gemm("s8", 200, 256, 128, extended=True),
    "f32-scaled": fused("f32", "f32", "scaled_tanh", 0.5, -1),
    "bf16-to-f16": fused("bf16", "f16", "clipped_relu", 0.5, 6),
    "int8-to-int8": fused("s8", "s8", "swish", 2),
    "int8-to-int32": fused("s8", "s32", "clamp", -1, 2),
    "int4-vector": shorthand.quantised("f16", 1, 1000, 2048).problem,
    "int4-many-rows": shorthand.quantised("bf16", 1000, 1000, 2048, block_size=128).problem,
    "int4-short-blocks": shorthand.quantised("bf16", 20, 100, 512, block_size=16).problem,
    "f32-long-columns": gemm("f32", 1000, 1024, 4096, trans_b=False),
    "int2-f32": shorthand.quantised("f32", 200, 256, 500, 2, 16, "float").problem,
    "fp8-blocks": shorthand.scaled_float8("e4m3", 4, 1000, 2048, 128).problem,
    "fp8-result": fused("e4m3", "e5m2", "swish", 2),
    "fp8-vector": shorthand.scaled_float8("e5m2fnuz", 1, 1000, 2048).problem,
    "int8-packed": quantised(40, 80, 144, packed=True),
}


def serialised(kernel):
    """Whether ptxas gave up overlapping the tensor cores' instructions, and made each wait for the last."""
    steps = re.findall(r"\b[HIQ](GMMA)|WARPGROUP\.(DEPBAR)", kernel.asm["sass"])
    return bool(steps) and not any(first[0] and second[0] for first, second in pairwise(steps))


def compile_complex_passes(device):
    for dtype, a, b in (
        ("c64", (3, 70, 50), (50, 9)),
        ("c128", (5, 40), (40, 90)),
        ("c64", (70000, 9), (9, 40000)),
    ):
        form = lower(Signature("Gemm", dense(dtype, *a), dense(dtype, *b), dense(dtype, b[-1]))).as_real
        for own in (*form.before, form.after):
            (launch,) = pass_program(own).launches
            for variant in (launch, launch.holding({"alpha": own.dtype, "alpha_imag": own.dtype})):
                kernel = triton_kernel(variant, device)
                binary = kernel.compile(device.architecture)
                assert not device.architecture.startswith("sm_") or launches_as_triton_does(kernel, binary)


def compiled(device):
    compile_complex_passes(device)
    for name, problem in (EVERYWHERE | (ON_HOPPER if device.architecture == "sm_90" else {})).items():
        best = {candidate.family: candidate for candidate in reversed(BACKEND.ranked(problem, device))}
        yield from (report(name, problem, candidate, device) for candidate in best.values())


def forms(name, device):
    problem = PIPELINED[name].problem
    return (report(name, problem, candidate, device) for candidate in one_of_each_kind(problem, device))


def report(name, problem, candidate, device):
    launches = [triton_kernel(x, device) for x in BACKEND.program(problem, candidate, device).launches]
    kernels = [launch.compile(device.architecture) for launch in launches]
    code = "".join(kernel.asm.get("ptx") or kernel.asm["amdgcn"] for kernel in kernels)
    return {
        "problem": name,
        "family": candidate.family,
        "shared_bytes": max(kernel.metadata.shared for kernel in kernels),
        "tensor_memory": max(getattr(kernel.metadata, "tmem_size", 0) or 0 for kernel in kernels),
        "tensor_cores": bool(re.search(r"wgmma\.mma_async|mma\.sync|tcgen05\.mma|v_mfma", code)),
        "flushes": bool(re.search(r"v_(mfma|dot2)\w*f16", code)) and device.architecture == "gfx90a",
        "serialised": any(serialised(kernel) for kernel in kernels if kernel.name == "pipelined"),
        "launches_as_triton_does": not device.architecture.startswith("sm_")
        or all(map(launches_as_triton_does, launches, kernels)),
    }


if __name__ == "__main__":
    device = GPUS[sys.argv[1]]
    print(json.dumps(list(forms(sys.argv[2], device) if sys.argv[2:] else compiled(device))))
