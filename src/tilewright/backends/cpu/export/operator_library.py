"""A shared library of custom operators for ONNX Runtime: our routines, linked with a little C."""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import llvmlite.binding as llvm
import numpy as np
from onnx import helper

from tilewright.backends.cpu.backend import CpuBackend
from tilewright.backends.cpu.codegen.isa import Isa, isa_of, portable_isa
from tilewright.backends.cpu.codegen.jit import cached_object, compile_object
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.export import free_products
from tilewright.backends.cpu.export.processor import processor_facts
from tilewright.backends.cpu.export.row_tables import runner_of, sections_of
from tilewright.backends.cpu.gemm.prepacking import Prepack
from tilewright.backends.cpu.runtime import pool, workspace
from tilewright.backends.cpu.runtime.program import CALL
from tilewright.backends.cpu.runtime.row_table import table_words
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import MARK, CustomOperator, FreeOperator
from tilewright.kernel.templates import templates_in
from tilewright.problem.dtypes import FLOAT32, UINT8, DType
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.lowering import b_matrices

_TEMPLATES = Path(__file__).with_name("templates")


def build(
    backend: CpuBackend, every: Sequence[CustomOperator | FreeOperator], domain: str, device: Device
) -> bytes:
    if sys.platform == "win32":
        raise UnsupportedError("the library of custom operators is built on Linux or macOS")
    isa, operators = isa_of(device), [x for x in every if isinstance(x, CustomOperator)]
    free = [(x, free_products.routines_of(x.product, isa)) for x in every if isinstance(x, FreeOperator)]
    baseline, sections = portable_isa(isa.machine), [sections_of(backend, x.spans, device) for x in operators]
    tables = list(map(table_words, sections))
    runtime = {
        "take_part": pool.TakePart(baseline),
        "run_job": pool.RunJob(baseline),
        "run": workspace.Run(baseline),
        "run_rows": runner_of((section for own in sections for section in own), baseline),
    }
    words = [*runtime.values(), *(word for table in tables for word in table)]
    words += [word for _, own in free for word in own.every]
    routines = list(dict.fromkeys(word for word in words if isinstance(word, Routine)))
    templates = templates_in(_TEMPLATES)
    facts = processor_facts(isa.joined(routine.isa for routine in routines))
    source = templates.get_template("operators.c.jinja").render(
        facts,
        mark=MARK,
        domain=domain,
        operators=[_described(operator, isa) for operator in operators],
        tables=[[f"(intptr_t){x.symbol}" if isinstance(x, Routine) else str(x) for x in t] for t in tables],
        routines=[
            routine.symbol for routine in routines if routine not in (runtime["run"], runtime["run_rows"])
        ],
        runtime={name: routine.symbol for name, routine in runtime.items()},
        free_operators=free,
        nest=free_products.nest_facts(device),
        float_type=_onnx_type(FLOAT32),
        threads=device.units,
        pool=pool,
        workspace=workspace,
        call=CALL,
    )
    llvm.initialize_native_target()
    llvm.initialize_native_asmparser()  # For cpuid.
    asking = compile_object(templates.get_template("operators.ll.jinja").render(facts), baseline)
    objects = {f"{routine.symbol}.o": cached_object(routine) for routine in routines}
    return _linked({"operators.c": source.encode(), "processor.o": asking, **objects})


def _described(operator: CustomOperator, isa: Isa) -> dict[str, object]:
    case = operator.case
    inputs = {role: (_onnx_type(x.dtype), prod(x.shape)) for role, x in case.signature.inputs.items()}
    if case.signature.packed:
        inputs["b"] = _onnx_type(UINT8), Prepack(isa, b_matrices(case.signature), isa).bytes
    out, depth = case.lowered.out.dtype, case.lowered.k or 0
    return {
        "case": case,
        "inputs": inputs,
        "out_type": _onnx_type(out),
        "most_rows": operator.spans[-1].rows[-1],
        "row_bytes": (depth * case.signature.a.dtype.size, case.lowered.n * out.size),
    }


def _onnx_type(dtype: DType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype.name)))


def _linked(files: Mapping[str, bytes]) -> bytes:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with TemporaryDirectory() as folder:
        for name, contents in files.items():
            Path(folder, name).write_bytes(contents)
        command = [*compiler, "-shared", "-fPIC", "-O2", "-o", "library.so", *files]
        # Node.js would unload the library with the worker thread that loaded it.
        command += ["-ldl", "-Wl,-z,nodelete"] if sys.platform == "linux" else []
        try:
            ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise UnsupportedError(
                f"linking needs a C compiler, and {compiler[0]} does not start: {error.strerror}. "
                "Install one, or run pip install ziglang and set CC='python -m ziglang cc'"
            ) from None
        if ended.returncode:
            raise UnsupportedError(f"{shlex.join(compiler)} did not link the library: {ended.stderr[-600:]}")
        return Path(folder, "library.so").read_bytes()
