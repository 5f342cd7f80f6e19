"""Running AArch64 kernels under qemu-user: each is linked with its data into a program with no libc."""

import shutil
import struct
import subprocess

import numpy as np
import pytest
from cpu.drawn import BACKEND

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.routine import Routine, module_text
from tilewright.backends.cpu.runtime.pool import POOL, RunJob
from tilewright.backends.cpu.runtime.program import CALL

QEMU, LINKER = shutil.which("qemu-aarch64"), shutil.which("ld.lld")
# llvmlite has no assembler for other machines. The words are: mov x8, x3; svc 0; ret.
START = """
@system_call = constant [3 x i32] [i32 u0xaa0303e8, i32 u0xd4000001, i32 u0xd65f03c0], section ".text.call"
define void @_start() {{
  call void @{run_job}(ptr @pool, ptr @job, ptr @call, ptr @workspace)
  call i64 @system_call(i64 1, ptr @out, i64 {out_bytes}, i64 64)
  call i64 @system_call(i64 0, ptr null, i64 0, i64 93)
  unreachable
}}
"""


def words(name, items):
    types = ", ".join(item.split()[0] for item in items)
    return f"@{name} = global {{{types}}} {{{', '.join(items)}}}"


def owner(array):
    return array if array.base is None else array.base


def run_emulated(drawn, candidate, device, isa, folder):
    program, run_job = BACKEND.program(drawn.problem, candidate, device), RunJob(isa)
    drawn.poison()
    call, lines = dict.fromkeys(CALL.fields, "i64 0"), []
    for name, array in drawn.arguments(device).items():
        if array is not None:
            contents, offset = owner(array).tobytes(), array.ctypes.data - owner(array).ctypes.data
            escaped = "\\" + contents.hex("\\") if contents else ""
            lines.append(f'@{name} = global [{len(contents)} x i8] c"{escaped}", align 64')
            call[name] = f"ptr getelementptr (i8, ptr @{name}, i64 {offset})"
    if "b" in drawn.operands:
        call["alpha"], call["beta"] = (f"double 0x{struct.pack('>d', x).hex()}" for x in drawn.scalars)
    else:
        call["diagonal"] = f"i64 {max(drawn.scalars[0], -(2**61))}"
    # The pool is marked busy, so the caller runs every task itself.
    pool = dict.fromkeys(POOL.fields, "i64 0") | {"flags": "ptr @busy"}
    out = owner(drawn.operands["out"])
    lines += [
        words("job", [f"ptr @{w.symbol}" if isinstance(w, Routine) else f"i64 {w}" for w in program.words()]),
        words("call", CALL.ordered(call)),
        words("pool", POOL.ordered(pool)),
        words("busy", ["i64 1"]),
        f"@workspace = global [{program.workspace_bytes} x i8] zeroinitializer, align 4096",
        module_text([run_job, *program.routines]),
        START.format(run_job=run_job.symbol, out_bytes=out.nbytes),
    ]
    (folder / "kernel.o").write_bytes(jit.compile_object("\n".join(lines), isa))
    subprocess.run([LINKER, "kernel.o", "-o", "kernel"], cwd=folder, check=True)
    # The Cortex-A53 has no dot products, so a isa without them must not use any.
    processor = "max" if "dotprod" in isa.features else "cortex-a53"
    with (folder / "out").open("wb") as file:
        subprocess.run([QEMU, "-cpu", processor, folder / "kernel"], stdout=file, check=True, timeout=60)
    out[...] = np.fromfile(folder / "out", out.dtype).reshape(out.shape)


def skip_without_qemu():
    if not (QEMU and LINKER):
        pytest.skip("needs qemu-aarch64 and ld.lld: run .ci/install-aarch64-tools")
