"""The cuda export: one Python module with the winners, portable kernels beside them, and our own runtime."""

import ast
import inspect
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from types import ModuleType

from tilewright.backends.cuda.codegen.packing import packing
from tilewright.backends.cuda.codegen.program import Program
from tilewright.backends.cuda.codegen.rendering import triton_kernel
from tilewright.backends.cuda.runtime import kernels, triton_versions
from tilewright.backends.cuda.runtime.devices import WITHOUT_NARROW_DOT
from tilewright.backends.cuda.runtime.kernels import TritonKernel
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import Entry, ExportJob, Files, servable_entries
from tilewright.kernel.row_forms import forms_of
from tilewright.problem.signature import Layout

# Plain Triton, in the shared memory that every GPU which Triton supports has.
PORTABLE = Device("cuda", 0, "any GPU", "portable", "", "", 64, 1 << 33, (4 << 20,), 64 << 10)
_OLDER = replace(PORTABLE, architecture=WITHOUT_NARROW_DOT[-1])
_INTERPRETER = replace(PORTABLE, architecture="interpreter", emulated=True)
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class _Program:
    config: str = field(compare=False)
    workspace_bytes: int
    kernels: list[TritonKernel]

    @classmethod
    def of(cls, config: object, program: Program, device: Device) -> "_Program":
        return cls(str(config), program.workspace_bytes, [triton_kernel(x, device) for x in program.launches])


def kernel_files(request: ExportJob) -> Files:
    entries = servable_entries(request)
    calls = [
        [(x, _programs(request, x)) for x in (request.counts_of(entry) if entry.spans else [entry])]
        for entry in entries
    ]
    programs = [own for call in calls for _, own in call]
    packings = {(e.packed.dtype, e.packed.shape): _packing(e.packed) for e in entries if e.packed}
    every = [*(program for own in programs for program in own.values()), *(p for _, p in packings.values())]
    sources: dict[str, str] = {}  # The name of each.
    for kernel in (kernel for program in every for kernel in program.kernels):
        sources.setdefault(kernel.source, f"{kernel.name.upper()}_{len(sources) + 1}")
    imports, runtime = _joined(triton_versions, kernels)
    facts = {"calls": calls, "packings": packings, "sources": sources, "older": WITHOUT_NARROW_DOT}
    return {
        f"{request.name}.py": request.render(
            _TEMPLATES / "module.py", entries, imports=imports, runtime=runtime, forms_of=forms_of, **facts
        ),
        "example.py": request.render(_TEMPLATES / "example.py", entries),
        "README.md": request.render(
            _TEMPLATES / "README.md", entries, architecture=request.device.architecture
        ),
    }


def _programs(request: ExportJob, entry: Entry) -> dict[str, _Program]:
    """By the target that they are for. A target with none of its own takes the portable one."""

    def program(candidate: Candidate, device: Device) -> _Program:
        return _Program.of(candidate, request.backend.program(entry.problem, candidate, device), device)

    fallback, device = request.fallback(entry, PORTABLE), request.device
    portable = program(fallback, PORTABLE)
    same = request.backend.why_illegal(entry.problem, fallback, _OLDER) is None
    others = {
        "older": program(fallback if same else request.fallback(entry, _OLDER), _OLDER),
        "interpreter": program(fallback, _INTERPRETER),
    }
    own = {} if device.emulated else {device.architecture: program(entry.candidate, device)}
    return own | {"portable": portable} | {target: p for target, p in others.items() if p != portable}


def _packing(b: Layout) -> tuple[int, _Program]:
    """The packed size, and the program that reads dense matrices whose columns are contiguous."""
    *batch, k, n = b.shape
    program, forms = packing(Layout(b.dtype, (prod(batch), k, n), (k * n, 1, k)), PORTABLE)
    return forms.size, _Program.of("pack", program, PORTABLE)


def _joined(*modules: ModuleType) -> tuple[list[str], list[str]]:
    """What the modules import from outside Tilewright, and the text of each after its imports."""
    imports, bodies = set[str](), []
    for source in map(inspect.getsource, modules):
        own = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
        imports |= {line for line in map(ast.unparse, own) if "tilewright" not in line}
        bodies.append("\n".join(source.splitlines()[own[-1].end_lineno :]).strip())
    return sorted(imports, key=lambda line: (line.startswith("from"), line)), bodies
