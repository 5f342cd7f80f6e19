"""Loads a program into this process, as a function that Python can call."""

import ctypes
import mmap
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache

import numpy as np

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.isa import Isa, portable_isa
from tilewright.backends.cpu.codegen.records import WORD, Record
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime import call_reader, entry, pool, workspace
from tilewright.backends.cpu.runtime.program import CALL, Program
from tilewright.kernel.calling import CallReader, Kernel
from tilewright.kernel.sizes import round_up
from tilewright.problem.errors import UnsupportedError

# Long enough to bridge the Python between two calls; waking a sleeper takes tens of microseconds.
SPIN_SECONDS = 300e-6
_METH_O, _METH_FASTCALL = 0x08, 0x80
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def runtime_routines(machine: str) -> list[Routine]:
    kinds = (
        pool.Spin,
        pool.TakePart,
        pool.Worker,
        pool.RunJob,
        workspace.Run,
        entry.Entry,
        call_reader.ReadCall,
    )
    return [kind(portable_isa(machine)) for kind in kinds]


class Bound:
    """A program whose routines are loaded."""

    def __init__(self, program: Program, scalars: Sequence[str]) -> None:
        isa = portable_isa(program.stages[0].task.isa.machine)
        keys = {name: id(name) if name in (*program.operands, *scalars) else 0 for name in CALL.fields}
        with jit.LOCK:
            job = [jit.address_of(word) if isinstance(word, Routine) else word for word in program.words()]
            fields, self._definition = _entry(isa)
        self._owner = np.array([*entry.OWNER.ordered(fields | keys), *job], np.int64)

    def kernel(self, changes: Mapping[int, int]) -> Kernel:
        """With other values for the program's words at these places."""
        owner, first = self._owner.copy(), len(entry.OWNER.fields)
        for place, word in changes.items():
            owner[first + place] = word
        kernel: Kernel = _new_function(self._definition, owner, __name__)
        return kernel


def bind(program: Program, scalars: Sequence[str]) -> Kernel:
    return Bound(program, scalars).kernel({})


@cache
def _entry(isa: Isa) -> tuple[dict[str, int], int]:
    """What the owners of all kernels share, and the address of their PyMethodDef."""
    fields = {name: _address(name) for name in entry.PYTHON.split()}
    fields |= {"run": jit.address_of(workspace.Run(isa)), "services": _services(isa.machine)}
    return fields, _definition(entry.Entry(isa), _METH_O)


@cache
def bound_call_reader(machine: str) -> CallReader:
    fields = {name: _address(name) for name in call_reader.PYTHON.split()}
    fields |= {name: id(value) for name, value in call_reader.OBJECTS.items()}
    definition = _definition(call_reader.ReadCall(portable_isa(machine)), _METH_FASTCALL)
    reader: CallReader = _new_function(definition, np.array(call_reader.OWNER.ordered(fields)), __name__)
    return reader


def _definition(routine: Routine, convention: int) -> int:
    return _lasting_words([_lasting(1), jit.address_of(routine), convention, 0])


def borrow_openmp_team(library: str, machine: str) -> None:
    """From now on, kernels run on the team of the OpenMP that this library links, if it has one.

    Two pools that take turns would each spin on the processors that the other needs.
    """
    try:
        linked = ctypes.CDLL(library)
        run_team, number = _address("GOMP_parallel", linked), _address("omp_get_thread_num", linked)
    except (OSError, AttributeError):
        return
    with jit.LOCK:
        flags = _word(_pool(machine), pool.POOL, "flags").value
        member = jit.address_of(pool.TeamMember(portable_isa(machine)))
        # A call on another thread sees `run_team` only after the others.
        for name, address in (("team_member", member), ("team_number", number), ("run_team", run_team)):
            _word(flags, pool.FLAGS, name).value = address


def _word(address: int, record: Record, field: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address + record.offsets[field])


def _address(name: str, library: ctypes.CDLL = ctypes.pythonapi) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def _lasting(size: int) -> int:
    """Zeroed memory that is never freed, since workers may read it while the interpreter exits."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
        _address("PyMem_RawCalloc")
    )
    address: int | None = allocate(1, size + pool.SEAT_BYTES)
    if address is None:
        raise MemoryError
    return round_up(address, pool.SEAT_BYTES)


def _lasting_words(words: Sequence[int]) -> int:
    address = _lasting(len(words) * WORD)
    (ctypes.c_int64 * len(words)).from_address(address)[:] = list(words)
    return address


@cache
def _services(machine: str) -> int:
    if ctypes.sizeof(ctypes.c_void_p) != WORD:
        raise UnsupportedError("the cpu back end needs a 64-bit build of CPython")
    services = {
        "malloc": _address("PyMem_RawMalloc"),
        "free": _address("PyMem_RawFree"),
        "madvise": _address("madvise", ctypes.CDLL(None)) if hasattr(mmap, "MADV_HUGEPAGE") else 0,
        "pool": _pool(machine),
        "run_job": jit.address_of(pool.RunJob(portable_isa(machine))),
        "spares": _lasting(workspace.SPARE_WORKSPACES * WORD),
    }
    return _lasting_words(workspace.SERVICES.ordered(services))


@cache
def _pool(machine: str) -> int:
    isa = portable_isa(machine)
    size = (1 + pool.MAX_THREADS) * pool.SEAT_BYTES
    state = _lasting(size)
    if hasattr(os, "register_at_fork"):
        # A child has none of the workers, and starts its own when it needs them.
        os.register_at_fork(after_in_child=lambda: ctypes.memset(state, 0, size))
    # CPython's own threads and locks work on every system, and need no GIL.
    fields = {
        "start_thread": _address("PyThread_start_new_thread"),
        "allocate_lock": _address("PyThread_allocate_lock"),
        "acquire_lock": _address("PyThread_acquire_lock"),
        "release_lock": _address("PyThread_release_lock"),
        **_affinity_functions(),
        "worker": jit.address_of(pool.Worker(isa)),
        "take_part": jit.address_of(pool.TakePart(isa)),
        "flags": state,
        "seats": state + pool.SEAT_BYTES,
        "spins": round(SPIN_SECONDS / _seconds_per_spin(pool.Spin(isa), state)),
    }
    return _lasting_words(pool.POOL.ordered(fields))


def _affinity_functions() -> dict[str, int]:
    names = {
        "current_cpu": "sched_getcpu",
        "get_affinity": "sched_getaffinity",
        "set_affinity": "pthread_setaffinity_np",
    }
    if sys.platform == "linux":
        with suppress(AttributeError):
            return {field: _address(name, ctypes.CDLL(None)) for field, name in names.items()}
    return dict.fromkeys(names, 0)


def _seconds_per_spin(routine: Routine, zero: int) -> float:
    """A pause takes from 10 to 140 cycles, depending on the processor."""
    spin = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(jit.address_of(routine))
    spins, seconds = 4000, []
    for _ in range(3):
        start = time.perf_counter()
        spin(zero, spins)
        seconds.append(time.perf_counter() - start)
    return min(seconds) / spins
