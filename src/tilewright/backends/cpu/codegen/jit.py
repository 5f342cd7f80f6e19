"""From a routine to machine code: compiled, kept on disk, and loaded into this process."""

import hashlib
import os
import threading
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.routine import Routine, module_text
from tilewright.kernel.files import cache_folder, replace_file

_DIGEST_BYTES = hashlib.sha256().digest_size
_addresses: dict[Routine, int] = {}

# LLVM is not thread-safe, and a forked child must not inherit it in the middle of a change.
LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)


def address_of(routine: Routine) -> int:
    """Loaded code stays for the life of the process."""
    with LOCK:
        if routine not in _addresses:
            engine = _engine()
            engine.add_object_file(llvm.ObjectFileRef.from_data(cached_object(routine)))
            engine.finalize_object()
            _addresses[routine] = engine.get_function_address(routine.symbol)
        return _addresses[routine]


def cached_object(routine: Routine) -> bytes:
    text, isa = module_text([routine]), routine.isa
    key = f"{llvm.llvm_version_info} {_triple(isa.machine)} {isa.features}\n{text}"
    path = cache_folder("cpu") / f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.bin"
    with suppress(OSError):
        # A damaged object would crash the loader, so each file starts with its digest.
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    code = compile_object(text, isa)
    with suppress(OSError):  # A full or read-only cache costs only compile time.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, hashlib.sha256(code).digest() + code)
    return code


def compile_object(text: str, isa: Isa) -> bytes:
    with LOCK:
        machine = _target_machine(isa)
        code: bytes = machine.emit_object(_optimised(text, machine))
        return code


def _optimised(text: str, machine: Any) -> Any:
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The IR is vectorised and unrolled as written, so it only needs its variables put in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return module


def _triple(machine: str) -> str:
    host: str = llvm.get_process_triple()
    if not host.replace("arm64", "aarch64").startswith(machine):
        return f"{machine}-unknown-linux-gnu"
    return f"{host}-elf" if "windows" in host else host  # The loader takes no COFF.


@cache
def _target_machine(isa: Isa) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_triple(isa.machine)).create_target_machine(
        cpu="x86-64" if isa.machine == "x86_64" else "",
        features=",".join(f"+{feature}" for feature in isa.features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


@cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    # The default memory manager can put code more than 2 GiB from its constants, and then aborts the process.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine, use_lmm=True)
    engine.finalize_object()
    # Threads of the pool may still be running this code while the interpreter exits.
    engine.close = lambda: None
    return engine
