"""The cpu export: an object file that needs only libc and POSIX threads, and its C header."""

import re
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import llvmlite.binding as llvm

from tilewright.backends.cpu.codegen.isa import Isa, isa_of, portable_isa
from tilewright.backends.cpu.codegen.jit import compile_object
from tilewright.backends.cpu.codegen.routine import Routine, module_text
from tilewright.backends.cpu.export.processor import processor_facts
from tilewright.backends.cpu.export.row_tables import runner_of, sections_of
from tilewright.backends.cpu.gemm.prepacking import Prepack
from tilewright.backends.cpu.runtime import pool, workspace
from tilewright.backends.cpu.runtime.program import CALL, Word
from tilewright.backends.cpu.runtime.row_table import Section, table_words
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.exporting import OPERATOR_INPUTS, Entry, ExportJob, Files, servable_entries
from tilewright.problem import matmul_nbits
from tilewright.problem.errors import UnsupportedError
from tilewright.problem.signature import FLOAT8_FACTORS, FLOATS_FROM_BYTES, Layout

_SPINS = 8000  # Before an idle worker sleeps: from 30 to 400 µs, as a pause takes from 10 to 140 cycles.

_SCALARS = {"Gemm": ("alpha", "beta"), "Trilu": ("diagonal",)}
_PARAMETERS = {op: (*roles, "out", *_SCALARS.get(op, ())) for op, roles in OPERATOR_INPUTS.items()}
_TEMPLATES = Path(__file__).with_name("templates")


@dataclass(frozen=True)
class _Selector:
    parameters: list[str]
    choices: list[tuple[tuple[object, ...], Entry]]


def kernel_files(request: ExportJob) -> Files:
    if sys.platform == "win32":
        raise UnsupportedError("the cpu export needs POSIX threads; on Windows, use WSL")
    entries = servable_entries(request)
    packed = [entry for entry in entries if entry.packed]
    selectors = {op: _selector(own) for op in _PARAMETERS if (own := _of(op, entries))}
    types = sorted({layout.dtype.name for entry in entries for layout in entry.signature.inputs.values()})
    code, needed = _object(request, entries)
    facts = {
        "parameters": _PARAMETERS,
        "parameters_of": _parameters_of,
        "selectors": selectors,
        "packed_selectors": {op: _selector(own) for op in _PARAMETERS if (own := _of(op, packed))},
        "types": types,
        "isa": needed,
    }
    return {
        f"{request.name}.o": code,
        f"{request.name}.h": request.render(_TEMPLATES / "header.h", entries, **facts),
        "example.c": request.render(_TEMPLATES / "example.c", entries, **facts),
        "README.md": request.render(_TEMPLATES / "README.md", entries, **facts),
    }


def _object(request: ExportJob, entries: list[Entry]) -> tuple[bytes, Isa]:
    """With what its tuned kernels need of a processor."""
    device, isa = request.device, isa_of(request.device)
    plain, baseline = replace(device, features=(isa.machine,), extensions=()), portable_isa(isa.machine)
    jobs = [(_job(request, entry, device), _job(request, entry, plain)) for entry in entries]
    sections = (section for pair in jobs for _, own in pair for section in own)
    runtime: dict[str, Routine] = {
        kind.__name__: kind(baseline) for kind in (pool.TakePart, pool.Worker, pool.RunJob, workspace.Run)
    }
    runtime["RunRows"] = runner_of(sections, baseline)
    packers = {
        e.identifier: [Prepack(baseline, e.packed, x) for x in (isa, baseline)] for e in entries if e.packed
    }
    # Calls whose B has one type and shape accept each other's packed form.
    kinds = [entry.packed and (entry.packed.dtype, entry.packed.shape) for entry in entries]
    routines = [
        *runtime.values(),
        *(x for pair in jobs for words, _ in pair for x in words if isinstance(x, Routine)),
    ]
    routines += [packer for pair in packers.values() for packer in pair]
    needed = isa.joined(routine.isa for routine in routines)
    glue = request.render(
        _TEMPLATES / "runtime.ll",
        entries,
        jobs=[[list(map(_word, words)) for words, _ in pair] for pair in jobs],
        packers=packers,
        tags=[kinds.index(kind) + 1 for kind in kinds],
        parameters_of=_parameters_of,
        workspace=workspace,
        pool=pool,
        spins=_SPINS,
        symbols={name: routine.symbol for name, routine in runtime.items()},
        call=CALL,
        **processor_facts(needed),
    )
    llvm.initialize_native_target()
    llvm.initialize_native_asmparser()  # For cpuid.
    # The module as a whole assumes nothing of the processor. Only the tuned routines do.
    return compile_object("\n".join([glue, *_definitions(routines)]), baseline), needed


def _job(request: ExportJob, entry: Entry, device: Device) -> tuple[list[Word], list[Section]]:
    """A program's words. For a range of rows they are a table's, which has these sections."""

    def chosen(own: Entry) -> Candidate:
        return own.candidate if device is request.device else request.fallback(own, device)

    if not entry.spans:
        return request.backend.program(entry.problem, chosen(entry), device).words(), []
    spans = [replace(part.spans[0], candidate=chosen(part)) for part in request.parts_of(entry)]
    sections = sections_of(request.backend, spans, device)
    return table_words(sections), sections


def _word(word: Word) -> str:
    return f"ptr @{word.symbol}" if isinstance(word, Routine) else f"i64 {word}"


def _definitions(routines: Iterable[Routine]) -> list[str]:
    by_isa: dict[Isa, dict[Routine, None]] = {}
    for routine in routines:
        by_isa.setdefault(routine.isa, {})[routine] = None
    texts, declarations = [], dict[str, None]()
    for isa, own in by_isa.items():
        text = module_text(own)
        declarations |= dict.fromkeys(re.findall(r"^declare .*$", text, re.MULTILINE))
        text = re.sub(r"^declare .*$", "", text, flags=re.MULTILINE)
        # Features decide how vectors are passed, so each ISA has its own copy of a helper.
        for helper in re.findall(r"^define internal .*?(@[\w.]+)\(", text, re.MULTILINE):
            text = text.replace(f"{helper}(", f"{helper}.{isa.name}(")
        features = ",".join(f"+{feature}" for feature in isa.features)
        head = r"define internal \1" + (f' "target-features"="{features}" {{' if features else " {")
        texts.append(re.sub(r"^define (?:internal )?(.*) \{$", head, text, flags=re.MULTILINE))
    return [*texts, *declarations]


def _parameters_of(entry: Entry) -> list[str]:
    return [*["rows"] * bool(entry.spans), *_PARAMETERS[entry.signature.operator], *entry.further_inputs]


def _of(op: str, entries: list[Entry]) -> list[Entry]:
    """Those that fit the operator's function type, and whose types a selector's key can tell."""
    return [
        entry
        for entry in entries
        if entry.signature.operator == op
        and len(_parameters_of(entry)) == len(_PARAMETERS[op])
        and not {FLOATS_FROM_BYTES, FLOAT8_FACTORS} & {*entry.signature.rare_parts}
    ]


def _selector(entries: list[Entry]) -> _Selector:
    """Kernels that it could not tell apart are left out of it, and have only their names."""
    unpacked = [entry.signature for entry in entries if not entry.packed]
    entries = [e for e in entries if not (e.packed and replace(e.signature, packed=False) in unpacked)]
    keys = [_shape_key(entry) for entry in entries]
    uses = Counter(tuple(key.values()) for key in keys)
    choices = [(tuple(key.values()), entry) for key, entry in zip(keys, entries, strict=True)]
    return _Selector(list(keys[0]), [choice for choice in choices if uses[choice[0]] == 1])


def _shape_key(entry: Entry) -> dict[str, object]:
    signature, sizes = entry.signature, entry.case.lowered

    def elements(layout: Layout | None) -> int:
        return 0 if layout is None else prod(layout.shape)

    if signature.b is None:
        shape = {"batch": sizes.batch, "rows": sizes.m, "columns": sizes.n}
        return {"type": signature.a.dtype.name, **shape, "upper": int(signature.upper)}
    key: dict[str, object] = {"type": signature.a.dtype.name}
    if signature.operator == "MatMulInteger":
        key = {"a_type": signature.a.dtype.name, "b_type": signature.b.dtype.name}
    key |= {"batch": sizes.batch, "m": sizes.m, "n": sizes.n, "k": sizes.k}
    if signature.operator == "MatMulInteger":
        key |= {"a_zero_elements": elements(signature.a_zero), "b_zero_elements": elements(signature.b_zero)}
    if blocks := signature.blocks:
        zero = signature.b_zero
        key |= {"bits": blocks.bits, "block_size": blocks.size}
        key["zero_point_bits"] = (
            0 if zero is None else zero.dtype.bits if zero.dtype.is_float else blocks.bits
        )
        key["bias_elements"] = elements(signature.bias)
        key["accuracy_level"] = matmul_nbits.attributes_of(signature)["accuracy_level"]
    if signature.operator == "Gemm":
        key |= {"trans_a": int(signature.trans_a), "trans_b": int(signature.trans_b)}
        key |= {"bias_elements": elements(signature.bias)}
    return key
