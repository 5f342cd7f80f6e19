"""Runs a job in a workspace that is kept between calls. Python and exported objects both enter here."""

import errno
import mmap
from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import I32, I64, POINTER, VOID, Function, Value, Variable
from tilewright.backends.cpu.codegen.records import WORD, Record, View, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.pool import peek, replace_if, update
from tilewright.backends.cpu.runtime.program import JOB

# `spares` has SPARE_WORKSPACES slots, each empty or holding a workspace that no call is using.
SERVICES = Record(**pointers("malloc free madvise pool run_job spares"))
SPARE_WORKSPACES = 32
HUGE_PAGE = 2 << 20


@dataclass(frozen=True)
class Run(Routine):
    """Gives 0 or ENOMEM."""

    def write(self, f: Function) -> None:
        f.result = I32
        run_and_leave(*f.parameters(services=POINTER, job=POINTER, call=POINTER))


def run_and_leave(services_at: Value, job_at: Value, call: Value) -> None:
    f, services, job = call.function, SERVICES.at(services_at), JOB.at(job_at)
    block = _take_workspace(services, job.shared_bytes + job.threads * job.scratch_bytes)
    f.call(services.run_job, VOID, services.pool, job_at, call, _workspace_in(block))
    _keep_workspace(services, block)
    f.leave(f.constant(I32, 0))


def _workspace_in(block: Value) -> Value:
    """A block starts with its capacity. The workspace is aligned, so that it can have huge pages."""
    return ((block.cast("ptrtoint", I64) + (WORD + HUGE_PAGE - 1)) & -HUGE_PAGE).cast("inttoptr", POINTER)


def _take_workspace(services: View, needed: Value) -> Value:
    f = needed.function
    block = Variable("block", f.constant(POINTER, 0))
    with f.loop("slot", 0, SPARE_WORKSPACES * WORD, WORD) as offset:
        slot = services.spares + offset
        with f.when(block.get().equals(0)), f.when(peek(slot).differs(0)):
            block.set(update("xchg", slot, 0).cast("inttoptr", POINTER))
    with f.when(block.get().differs(0)), f.when(block.get().load(I64, "capacity") < needed):
        f.call(services.free, VOID, block.get())
        block.set(f.constant(POINTER, 0))
    with f.when(block.get().equals(0)):
        capacity = (needed + (HUGE_PAGE - 1)) & -HUGE_PAGE
        block.set(f.call(services.malloc, POINTER, capacity + (WORD + HUGE_PAGE)))
        with f.when(block.get().equals(0)):
            f.leave(f.constant(I32, errno.ENOMEM))
        block.get().store(capacity)
        # On small pages a packed block lands unevenly on the sets of the level 2 cache.
        with f.when(services.madvise.differs(0)):
            advice = f.constant(I32, getattr(mmap, "MADV_HUGEPAGE", 0))
            f.call(services.madvise, I32, _workspace_in(block.get()), capacity, advice)
    return block.get()


def _keep_workspace(services: View, block: Value) -> None:
    f = block.function
    offset = Variable("offset", f.index(0))
    with f.repeat("keep") as end:
        f.exit_if(replace_if(services.spares + offset.get(), 0, block.cast("ptrtoint", I64)), end)
        offset.set(offset.get() + WORD)
        full = offset.get().equals(SPARE_WORKSPACES * WORD)
        with f.when(full):
            f.call(services.free, VOID, block)
        f.exit_if(full, end)
