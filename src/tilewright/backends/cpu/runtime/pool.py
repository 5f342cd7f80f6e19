"""The thread pool, as generated code. Its threads never take the GIL.

The caller offers a stage to each worker and starts on it at once. Every thread has its own share of the
tasks, which keeps its cache warm from call to call, and then takes from the others. An offer that nobody
took is withdrawn, so a worker that is slow to wake delays nothing. A caller that finds the pool busy runs
all of its tasks itself.

A program that has an OpenMP team can lend it, and the pool's own threads are then not used.
"""

from dataclasses import dataclass

from tilewright.backends.cpu.codegen.ir import I1, I32, I64, POINTER, VOID, Function, Type, Value, Variable
from tilewright.backends.cpu.codegen.isa import Isa
from tilewright.backends.cpu.codegen.records import WORD, Record, View, integers, pointers
from tilewright.backends.cpu.codegen.routine import Routine
from tilewright.backends.cpu.runtime.program import CALL, JOB, STAGE

MAX_THREADS = 512
SEAT_BYTES = 256  # Processors fetch lines in pairs, and threads must not share one.

# `seats` is the first of MAX_THREADS seats; the caller has seat 0.
POOL = Record(
    **pointers("start_thread allocate_lock acquire_lock release_lock worker take_part seats"),
    **pointers("current_cpu get_affinity set_affinity"),  # Null where the system has no affinity masks.
    **integers("spins"),
    **pointers("flags"),
)
FLAGS = Record(**integers("busy workers"), **pointers("run_team team_number team_member"))
_MASK_OFFSET = _MASK_BYTES = 128  # The latest caller's affinity mask follows the flags.
_MASK = I64.times(_MASK_BYTES // WORD)
SEAT = Record(
    # All that changes with a stage is in one cache line, since each line that changes hands costs time.
    **integers("state next_task threads"),
    **pointers("stage params call scratch"),
    **integers("number"),
    **pointers("pool wake_lock done_lock"),
    **integers("thread processor"),  # Where it last fell asleep or woke.
)

_IDLE, _ASLEEP, _OFFERED, _WORKING, _AWAITED = range(5)


def peek(address: Value) -> Value:
    return address.function.assign(I64, f"load atomic i64, {address} acquire, align 8", "seen")


def update(operation: str, address: Value, value: Value | int) -> Value:
    """An atomic `xchg` or `add`, which gives the old value."""
    f = address.function
    return f.assign(I64, f"atomicrmw {operation} {address}, {f.index(value)} acq_rel", "old")


def replace_if(address: Value, expected: int, value: Value | int) -> Value:
    f = address.function
    instruction = f"cmpxchg {address}, {f.index(expected)}, {f.index(value)} acq_rel acquire"
    return f.assign(I1, f"extractvalue {f.assign(Type('{ i64, i1 }'), instruction, 'pair')}, 1", "replaced")


def _pause(f: Function, isa: Isa) -> None:
    if isa.machine == "x86_64":
        f.call("llvm.x86.sse2.pause", VOID)
    elif isa.machine == "aarch64":
        f.call("llvm.aarch64.isb", VOID, f.constant(I32, 15))


def _spin_while(isa: Isa, address: Value, value: int, spins: Value) -> Value:
    """Tells whether it gave up."""
    f = address.function
    left = Variable("spins", spins)
    with f.repeat("spin") as end:
        f.exit_if(peek(address).differs(value) | (left.get() <= 0), end)
        _pause(f, isa)
        left.set(left.get() - 1)
    return left.get() <= 0


def _seat(pool: View, number: Value | int) -> View:
    return SEAT.at(pool.seats + number * SEAT_BYTES)


def _wait(pool: View, lock: Value) -> None:
    lock.function.call(pool.acquire_lock, I32, lock, lock.function.constant(I32, 1))


def _set_affinity(pool: View, seat: View, mask: Value) -> None:
    """An empty mask is refused, which changes nothing."""
    f = mask.function
    with f.when(pool.set_affinity.differs(0)):
        f.call(pool.set_affinity, I32, seat.thread, f.index(_MASK_BYTES), mask)


def _note_processor(pool: View, seat: View) -> None:
    f = seat.address.function
    with f.when(pool.set_affinity.differs(0)):
        seat.set(processor=f.call(pool.current_cpu, I32).cast("zext", I64) % (8 * _MASK_BYTES))


def _bit_of(mask: Value, seat: View) -> tuple[Value, Value]:
    """The word of a mask that has the seat's processor, and its bit there."""
    processor = seat.processor
    return mask + processor // 64 * WORD, mask.function.index(1) << processor % 64


def _share_out_processors(pool: View, threads: Value, free: Value, own_bits: Value) -> None:
    """Each thread keeps its processor unless an earlier one has it. `free` gets those that are left."""
    f, allowed = free.function, pool.flags + _MASK_OFFSET
    f.call(pool.get_affinity, I32, f.constant(I32, 0), f.index(_MASK_BYTES), allowed)
    free.store(allowed.load(_MASK))
    _note_processor(pool, _seat(pool, 0))
    with f.loop("thread", 0, threads) as number:
        word, bit = _bit_of(free, _seat(pool, number))
        bits = word.load(I64)
        (own_bits + number * WORD).store(bits & bit)
        word.store(bits & (bit ^ -1))


@dataclass(frozen=True)
class Spin(Routine):
    """The pool's busy wait alone, to learn how long one turn of it takes."""

    def write(self, f: Function) -> None:
        zero, spins = f.parameters(zero=POINTER, spins=I64)
        _spin_while(self.isa, zero, 0, spins)


@dataclass(frozen=True)
class TakePart(Routine):
    """Run tasks until none is left: from this seat's share first."""

    def write(self, f: Function) -> None:
        seat = SEAT.at(*f.parameters(seat=POINTER))
        pool, stage, threads = POOL.at(seat.pool), STAGE.at(seat.stage), seat.threads
        task, tasks, grain = stage.task, stage.tasks, stage.grain
        params, call, scratch = seat.params, seat.call, seat.scratch
        scratch.store(f.index(0))
        # With one task each, only the caller looks at the other shares: it has to see them done.
        looks_around = (tasks > threads) | seat.number.equals(0)
        with f.loop("offset", 0, looks_around.choose(threads, 1)) as offset:
            owner = (seat.number + offset) % threads
            counter, stop = _seat(pool, owner).field("next_task"), (owner + 1) * tasks // threads
            with f.repeat("claim") as end:
                f.exit_if(peek(counter) >= stop, end)
                first = update("add", counter, grain)
                with f.loop("task", first, (first + grain).at_most(stop)) as number:
                    f.call(task, VOID, params, call, number, scratch)


@dataclass(frozen=True)
class Worker(Routine):
    """A worker's whole life: spin for a while after each stage, then sleep."""

    def write(self, f: Function) -> None:
        seat = SEAT.at(*f.parameters(seat=POINTER))
        pool, state = POOL.at(seat.pool), seat.field("state")
        with f.repeat("serve"):
            timed_out = _spin_while(self.isa, state, _IDLE, pool.spins)
            with f.when(timed_out):
                _note_processor(pool, seat)
                with f.when(replace_if(state, _IDLE, _ASLEEP)):
                    _wait(pool, seat.wake_lock)
                    _note_processor(pool, seat)
                    _set_affinity(pool, seat, pool.flags + _MASK_OFFSET)
            with f.when(replace_if(state, _OFFERED, _WORKING)):
                f.call(pool.take_part, VOID, seat.address)
                with f.when(update("xchg", state, _IDLE).equals(_AWAITED)):
                    f.call(pool.release_lock, VOID, seat.done_lock)


@dataclass(frozen=True)
class TeamMember(Routine):
    """What each thread of a lent team does. A team may be smaller or larger than the stage wants."""

    def write(self, f: Function) -> None:
        pool = POOL.at(*f.parameters(pool=POINTER))
        number = f.call(FLAGS.at(pool.flags).team_number, I32).cast("zext", I64)
        with f.when(number < _seat(pool, 0).threads):
            seat = _seat(pool, number)
            seat.set(number=number, pool=pool.address)
            f.call(pool.take_part, VOID, seat.address)


@dataclass(frozen=True)
class RunJob(Routine):
    """Run a program's stages, one after another."""

    def write(self, f: Function) -> None:
        addresses = f.parameters(pool=POINTER, job=POINTER, call=POINTER, workspace=POINTER)
        pool, job, call = POOL.at(addresses[0]), JOB.at(addresses[1]), CALL.at(addresses[2])
        call.set(shared=addresses[3])
        scratch, stages = addresses[3] + job.shared_bytes, job.address + JOB.bytes
        params, flags = stages + job.stages * STAGE.bytes, FLAGS.at(pool.flags)
        with f.loop("stage", 0, job.stages) as number:
            stage = STAGE.at(stages + number * STAGE.bytes)
            shared = Variable("shared", f.constant(I1, 0))
            with f.when(stage.threads > 1):
                shared.set(replace_if(flags.field("busy"), 0, 1))
            with f.when(shared.get()):
                run_team = flags.run_team
                lent = run_team.differs(0)
                self._start_workers(pool, lent.choose(f.index(0), stage.threads - 1))
                threads = stage.threads.at_most(lent.choose(f.index(MAX_THREADS), flags.workers + 1))
                _seat(pool, 0).set(pool=pool.address)
                with f.loop("thread", 0, threads) as thread:
                    seat = _seat(pool, thread)
                    seat.set(stage=stage.address, params=params, call=call.address)
                    seat.set(scratch=scratch + thread * job.scratch_bytes, threads=threads)
                    seat.set(next_task=thread * stage.tasks // threads)
                with f.when(lent):
                    # The whole team, since OpenMP ends and starts threads when the size changes.
                    whole = no_flags = f.constant(I32, 0)
                    f.call(run_team, VOID, flags.team_member, pool.address, whole, no_flags)
                with f.when(lent ^ 1):
                    self._share(pool, threads)
                update("xchg", flags.field("busy"), 0)
            with f.when(shared.get() ^ 1):
                scratch.store(f.index(0))
                with f.loop("task", 0, stage.tasks) as task:
                    f.call(stage.task, VOID, params, call.address, task, scratch)

    def _start_workers(self, pool: View, wanted: Value) -> None:
        """Where the system refuses a thread, the stage runs on fewer."""
        f, flags = wanted.function, FLAGS.at(pool.flags)
        with f.repeat("start") as end:
            number = flags.workers + 1
            f.exit_if(number > wanted, end)
            seat = _seat(pool, number)
            seat.set(number=number, pool=pool.address)
            for name in ("wake_lock", "done_lock"):
                with f.when(getattr(seat, name).equals(0)):
                    lock = f.call(pool.allocate_lock, POINTER)
                    f.exit_if(lock.equals(0), end)
                    _wait(pool, lock)  # Held from now on, so that the next wait blocks until a release.
                    seat.set(**{name: lock})
            thread = f.call(pool.start_thread, I64, pool.worker, seat.address)
            f.exit_if(thread.cast("trunc", I32).equals(-1), end)  # A C long, which may have 32 bits.
            seat.set(thread=thread)
            flags.set(workers=number)

    def _share(self, pool: View, threads: Value) -> None:
        f = threads.function
        free, own_bits = f.allocate(str(_MASK), "free"), f.allocate(f"[{MAX_THREADS} x i64]", "own")
        known = Variable("known", f.constant(I1, 0))
        with f.loop("worker", 1, threads) as number:
            seat = _seat(pool, number)
            with f.when(update("xchg", seat.field("state"), _OFFERED).equals(_ASLEEP)):
                # Linux may wake a thread on its waker's processor or on another worker's, where it would wait
                # for the whole stage. Of the rest, it prefers a core with no busy sibling. The worker widens
                # its mask again once it runs.
                with f.when(pool.set_affinity.differs(0)):
                    with f.when(known.get() ^ 1):
                        _share_out_processors(pool, threads, free, own_bits)
                        known.set(f.constant(I1, 1))
                    word, _ = _bit_of(free, seat)
                    bits = word.load(I64)
                    word.store(bits | (own_bits + number * WORD).load(I64))
                    _set_affinity(pool, seat, free)
                    word.store(bits)
                f.call(pool.release_lock, VOID, seat.wake_lock)
        f.call(pool.take_part, VOID, pool.seats)
        with f.loop("worker", 1, threads) as number:
            seat = _seat(pool, number)
            state = seat.field("state")
            with f.when(peek(state).equals(_OFFERED)):
                replace_if(state, _OFFERED, _IDLE)
            timed_out = _spin_while(self.isa, state, _WORKING, pool.spins)
            with f.when(timed_out), f.when(replace_if(state, _WORKING, _AWAITED)):
                _wait(pool, seat.done_lock)
