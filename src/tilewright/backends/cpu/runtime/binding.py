"""Loads a program into this process, as a function that Python can call."""

import ctypes
import mmap
import os
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from operator import itemgetter

from tilewright.backends.cpu.codegen import jit
from tilewright.backends.cpu.codegen.isa import portable_isa
from tilewright.backends.cpu.codegen.records import WORD, Record
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime import pool, workspace
from tilewright.backends.cpu.runtime.program import CALL, Program
from tilewright.kernel.calling import Bindings, Kernel
from tilewright.kernel.sizes import round_up
from tilewright.problem.errors import UnsupportedError

# Long enough to bridge the Python between two calls; waking a sleeper takes tens of microseconds.
SPIN_SECONDS = 300e-6


def runtime_routines(machine: str) -> list[Routine]:
    kinds = (pool.Spin, pool.TakePart, pool.Worker, pool.RunJob, workspace.Run)
    return [kind(portable_isa(machine)) for kind in kinds]


def bind(program: Program, scalars: Sequence[str]) -> Kernel:
    """ctypes lets go of the GIL. It is quickest where it has no parameter's type to check."""
    machine = program.stages[0].task.isa.machine
    with jit.LOCK:
        words = [jit.address_of(word) if isinstance(word, Routine) else word for word in program.words()]
        job, services = struct.pack(f"{len(words)}q", *words), ctypes.c_void_p(_services(machine))
        run = ctypes.CFUNCTYPE(ctypes.c_int)(jit.address_of(workspace.Run(portable_isa(machine))))
    used = {
        name: "d" if kind.is_float else "q"
        for name, kind in CALL.fields.items()
        if name in (*program.operands, *scalars)
    }
    call, read = (
        struct.Struct("".join(used.get(name, f"{WORD}x") for name in CALL.fields)).pack,
        itemgetter(*used),
    )

    def kernel(bindings: Bindings) -> None:
        if run(services, job, call(*read(bindings))):
            raise MemoryError

    return kernel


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
