"""The native threads. Each scenario has a process of its own, since the pool belongs to the process."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, threading, time
from dataclasses import replace
import numpy as np, psutil
from tilewright.backends.cpu.backend import BACKEND
from tilewright.problem.dtypes import FLOAT32
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature

def launch(kernel, a, b, out, alpha=1.0):
    kernel({"a": a.ctypes.data, "b": b.ctypes.data, "out": out.ctypes.data, "alpha": alpha, "beta": 1.0})

def product(threads, size=192):
    device, square = replace(BACKEND.devices()[0], units=threads), Layout.dense(FLOAT32, (size, size))
    problem = lower(Signature("MatMul", square, square)).problem
    candidate = next(c for c in BACKEND.ranked(problem, device) if c.config["threads"] == threads)
    kernel = BACKEND.load(problem, candidate, device)

    def check(value):
        a, out = np.full((size, size), value, np.float32), np.zeros((size, size), np.float32)
        launch(kernel, a=a, b=a, out=out)
        assert (out == size * value * value).all()

    return check

def thread_count():
    return psutil.Process().num_threads()
"""


def run(scenario):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    script = PRELUDE + textwrap.dedent(scenario)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()


def test_threads_start_once_sleep_when_idle_and_wake_again():
    run("""
        alone, shared, before = product(1), product(4), thread_count()
        alone(1)
        assert thread_count() == before
        for value in range(200):
            shared(value)
        assert thread_count() == before + 3
        time.sleep(0.3)
        used = time.process_time()
        time.sleep(0.3)
        assert time.process_time() - used < 0.05
        for value in range(20):
            time.sleep(0.002)
            shared(value)
        assert thread_count() == before + 3
    """)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this system has no affinity masks")
def test_woken_workers_end_up_with_the_affinity_of_their_caller():
    run("""
        check = product(3)
        for allowed in (os.sched_getaffinity(0), {min(os.sched_getaffinity(0))}):
            os.sched_setaffinity(0, allowed)
            for value in range(3):
                check(value)
                time.sleep(0.1)
            assert all(os.sched_getaffinity(thread.id) == allowed for thread in psutil.Process().threads())
    """)


def test_no_two_threads_may_wake_on_the_same_busy_processor():
    """A mock of a system with eight processors has put two workers on one, and a third on the caller's."""
    run("""
        import ctypes
        from tilewright.backends.cpu.runtime import binding, host, pool
        caller, places, masks = threading.get_native_id(), {}, []
        spots = [5, 5, 2]

        @ctypes.CFUNCTYPE(ctypes.c_int)
        def current_cpu():
            thread = threading.get_native_id()
            return 2 if thread == caller else places.get(thread) or places.setdefault(thread, spots.pop())

        word = ctypes.c_size_t
        takes_mask = ctypes.CFUNCTYPE(ctypes.c_int, word, word, ctypes.POINTER(ctypes.c_uint8))

        @takes_mask
        def get_affinity(thread, size, mask):
            mask[0] = 255
            return 0

        @takes_mask
        def set_affinity(thread, size, mask):
            if threading.get_native_id() == caller:
                masks.append([number for number in range(8) if mask[0] >> number & 1])
            return 0

        services = binding._pool(host.features()[0])
        for name, function in vars().copy().items():
            if name in ("current_cpu", "get_affinity", "set_affinity"):
                binding._word(services, pool.POOL, name).value = ctypes.cast(function, ctypes.c_void_p).value
        check = product(4)
        check(1)
        while len(places) < 3 or len(masks) < 3:
            masks.clear()
            time.sleep(0.1)
            check(2)
        free = [0, 1, 3, 4, 6, 7]
        assert sorted(masks) == sorted([free, free, sorted([*free, 5])]), masks
        time.sleep(0.2)  # No worker may call back while Python ends.
    """)


def test_many_python_threads_call_at_once():
    run("""
        from concurrent.futures import ThreadPoolExecutor
        kernels = [product(1), product(3), product(16, 384)]
        with ThreadPoolExecutor(40) as callers:
            list(callers.map(lambda value: kernels[value % 3](value % 100), range(600)))
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_child_forked_during_calls_starts_its_own_threads():
    run("""
        check, stop = product(3), threading.Event()
        def keep_calling():
            while not stop.is_set():
                check(2)
        caller = threading.Thread(target=keep_calling, daemon=True)
        caller.start()
        for _ in range(8):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                before = thread_count()
                check(3)
                product(2, 200)(4)
                os._exit(0 if thread_count() == before + 2 else 1)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        caller.join()
    """)


def test_kernels_run_on_torchs_team_of_any_size_and_a_forked_child_on_its_own_threads():
    if not pytest.importorskip("torch").backends.openmp.is_available():
        pytest.skip("this build of torch has no OpenMP")
    run("""
        import torch
        from tilewright.backends import backend_named
        backend_named("cpu").share_threads(torch._C.__file__)
        check = product(3)
        for size in (1, 2, 5):
            torch.set_num_threads(size)
            torch.ones(1 << 20).neg_()
            before = thread_count()
            for value in range(20):
                check(value)
            assert thread_count() == before
        if (child := os.fork()) == 0:
            before = thread_count()
            check(3)
            os._exit(0 if thread_count() == before + 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_kernel_runs_without_the_gil():
    # Only a thread that runs while the kernel does can see the output partly written.
    run("""
        layout = Layout.dense(FLOAT32, (1024, 1024))
        problem, device = lower(Signature("MatMul", layout, layout)).problem, BACKEND.devices(1)[0]
        kernel = BACKEND.load(problem, BACKEND.ranked(problem, device)[0], device)
        a, out, seen = np.ones((1024, 1024), np.float32), np.zeros((1024, 1024), np.float32), []
        def watch():
            while not seen:
                last, first, again = out[-1, -1], out[0, 0], out[-1, -1]
                if first > last == again:
                    seen.append(True)
        threading.Thread(target=watch, daemon=True).start()
        for alpha in range(1, 300):
            launch(kernel, a, a, out, float(alpha))
            if seen:
                break
        assert seen
    """)
