import hashlib
import itertools
import os
import threading
import time
from dataclasses import replace

import pytest
from cpu.drawn import HOST
from threadpoolctl import threadpool_info

from tilewright.backends.cpu.measure import timer
from tilewright.backends.cpu.measure.timer import HostTimer, wait_until_idle
from tilewright.backends.cpu.runtime.host import usable_processors
from tilewright.kernel.measuring import Entrant, OperandSet
from tilewright.problem.case import Case
from tilewright.problem.dtypes import DTYPES
from tilewright.problem.signature import Layout, Signature
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit

BOTH = ["NumPy", "ONNX Runtime"]


def dense(dtype, *shape):
    return Layout.dense(DTYPES[dtype], shape)


def gemm(dtype, a=(5, 7), b=(7, 6), bias=None, **options):
    return Signature("Gemm", dense(dtype, *a), dense(dtype, *b), bias and dense(dtype, *bias), **options)


def integers(k=9, a_zero=None, b_zero=None, **options):
    zeros = {"a_zero": a_zero and dense("uint8", *a_zero), "b_zero": b_zero and dense("uint8", *b_zero)}
    return Signature("MatMulInteger", dense("uint8", 4, k), dense("uint8", k, 6), **zeros, **options)


def scaled(a=(4, 9), scale_a=(), scale_b=(6,), **parts):
    scales = {"scale_a": dense("float32", *scale_a), "scale_b": dense("float32", *scale_b)}
    factors = dense("uint8", *a), dense("uint8", 9, 6)
    return Signature("Gemm", *factors, **scales, **parts, extended=True, out_dtype=DTYPES["float32"])


@pytest.mark.parametrize(
    ("signature", "names"),
    [
        (gemm("float32"), BOTH),
        (gemm("float32", (7, 5), (6, 7), (6,), trans_a=True, trans_b=True), BOTH),
        (gemm("float32", (2, 5, 7), bias=(5, 1)), BOTH),
        (gemm("float32", (7,), bias=(6,)), BOTH),
        (gemm("float16", b=(6, 7), bias=(5, 6), trans_b=True, packed=True), BOTH),
        (gemm("bfloat16", bias=(6,)), BOTH),
        (gemm("float64"), BOTH),
        (replace(gemm("float32"), a=Layout(DTYPES["float32"], (5, 7), (20, 2))), BOTH),
        (replace(gemm("float32"), out=Layout(DTYPES["float32"], (5, 6), (1, 8))), BOTH),
        (Signature("MatMul", dense("float32", 3, 1, 5, 7), dense("float32", 2, 7, 6)), BOTH),
        (integers(a_zero=(1,), b_zero=(6,)), BOTH),
        (integers(k=3000, b_zero=(1,), packed=True), BOTH),
        (integers(a_zero=(4,)), ["NumPy"]),
        (Signature("Trilu", dense("float32", 2, 5, 7), upper=False), BOTH),
        (scaled(a_zero=dense("uint8"), b_zero=dense("uint8", 1, 6), bias=dense("float32", 6)), BOTH),
        (scaled((2, 4, 9), (1, 1), (), packed=True), BOTH),
        (scaled(scale_a=(4, 1)), ["NumPy"]),
    ],
)
def test_peers_do_the_whole_operator(signature, names):
    case = (
        Case("peer", signature, alpha=0.5, beta=2.0, diagonal=1)
        if signature.op in ("Gemm", "Trilu") and not signature.scale_a
        else Case("peer", signature)
    )
    peers = HostTimer(HOST).peers(case)
    assert [peer.name for peer in peers if "PyTorch" not in peer.name] == names
    for peer in peers:
        sample = Sample(HostToolkit(), case, random=False)
        assert sample.check_peer(peer.bind(OperandSet(sample.inputs, sample.out))).fault is None, peer.name


@pytest.mark.parametrize("packed", [False, True])
def test_b_is_constant_for_a_peer_only_if_it_is_for_us(packed):
    case = Case("peer", gemm("float16", packed=packed))
    for peer in HostTimer(HOST).peers(case):
        sample = Sample(HostToolkit(), case, random=False)
        call = peer.bind(OperandSet(sample.inputs, sample.out))
        sample.inputs["b"][...] = 0
        assert call().any() == packed or (packed and peer.name == "PyTorch"), peer.name


@pytest.mark.parametrize(
    ("signature", "ways"),
    [
        (gemm("float32", (2, 5, 7), bias=(5, 1)), 1),
        (gemm("bfloat16", b=(6, 7), bias=(6,), trans_b=True, activation="gelu", extended=True), 1),
        (
            gemm("float32", b=(6, 7), bias=(6,), trans_b=True, packed=True, activation="relu", extended=True),
            3,
        ),
        (gemm("complex64"), 1),
        (integers(a_zero=(4,), b_zero=(6,)), 1),
        (Signature("MatMulInteger", dense("int8", 4, 9), dense("int8", 9, 6), packed=True), 1),
        (Signature("Trilu", dense("uint16", 2, 5, 7)), 1),
        (scaled(), 0),
    ],
)
def test_pytorch_is_a_peer_where_it_is_installed(signature, ways):
    torch, case = pytest.importorskip("torch"), Case("peer", signature)
    if ways > 1 and not torch.backends.mkl.is_available():
        pytest.skip("this build of torch has no MKL")
    peers = [peer for peer in HostTimer(HOST).peers(case) if "PyTorch" in peer.name]
    assert len(peers) == ways
    for peer in peers:
        sample = Sample(HostToolkit(), case, random=False)
        assert sample.check_peer(peer.bind(OperandSet(sample.inputs, sample.out))).fault is None, peer.name


def test_contenders_take_turns_at_the_same_thread_count(monkeypatch):
    monkeypatch.setattr(timer, "_is_steady", lambda turns: False)  # So that no round is spared.
    log, threads = [], set()

    def peer():
        log.append("peer")
        threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    def ours():
        log.append("ours")
        time.sleep(0.002)

    timings = HostTimer(replace(HOST, units=1)).time_interleaved([[ours], [peer]])
    assert sum(first != second for first, second in itertools.pairwise(log)) >= 5
    assert threads <= {1}
    assert timings[0].median_us >= 2000


def test_a_long_call_is_spared_a_turn_that_could_not_move_its_median(monkeypatch):
    turns = [iter([[1.00e6], [1.02e6]]), iter([[3e6], [1e6], [2e6]])]
    monkeypatch.setattr("tilewright.backends.cpu.measure.timer._turn", lambda calls, seconds: next(calls))
    assert [timing.median_us for timing in HostTimer(HOST).time_interleaved(turns)] == [1.01e6, 2e6]


def test_only_one_that_is_beaten_on_its_own_side_leaves_a_final_early(monkeypatch):
    def unsteady(factor):
        return iter([[(10.0 + number) * factor] for number in range(11)])

    monkeypatch.setattr(timer, "_turn", lambda calls, seconds: next(calls))
    ours, peers = ([Entrant(unsteady(factor)) for factor in side] for side in ((3, 5), (2, 1)))
    assert [timing.median_us for timing in HostTimer(HOST).time_final(ours, peers)] == [45, 55, 22, 15]
    assert [x.median_us for x in HostTimer(HOST).time_interleaved([unsteady(2), unsteady(1)])] == [30, 15]


@pytest.mark.parametrize(
    ("earlier", "turns", "median"),
    [
        ([2.00e6], [2.02e6], 2.01e6),
        ([2.00e6, 2.02e6], [], 2.01e6),
        ([3e6], [2.0e6, 2.2e6], 2.1e6),  # Setting up slowed the first.
        ([2e6], [3.0e6, 2.2e6], 2.2e6),
        ([0.04e6], [0.30e6, 0.302e6], 0.301e6),  # Too short to count.
    ],
)
def test_a_long_call_that_was_looked_at_or_checked_counts_as_a_turn(monkeypatch, earlier, turns, median):
    monkeypatch.setattr(timer, "_turn", lambda calls, seconds: [next(calls)])
    (timing,) = HostTimer(HOST).time_final([Entrant(left := iter(turns), earlier)], [])
    assert (timing.median_us, list(left)) == (median, [])


def test_a_peer_is_spared_its_last_turn_only_if_it_cannot_be_the_fastest(monkeypatch):
    monkeypatch.setattr(timer, "_turn", lambda calls, seconds: [next(calls)])
    times = [(1.0e6, 1.4e6, 1.4e6), (1.3e6, 1.5e6, 1.2e6), (1.5e6, 1.7e6, 1.0e6)]
    timings = HostTimer(HOST).time_final([], [Entrant(iter(own)) for own in times])
    assert [timing.median_us for timing in timings] == [1.4e6, 1.3e6, 1.6e6]


def test_a_turn_waits_for_other_threads_to_rest():
    # Deriving a key keeps a processor busy without the GIL, as a spinning pool does.
    started = threading.Event()
    busy = threading.Thread(target=lambda: (started.set(), hashlib.pbkdf2_hmac("sha256", b"", b"", 400_000)))
    busy.start()
    started.wait()
    time.sleep(0.005)
    wait_until_idle()
    used = time.process_time()
    busy.join()
    assert time.process_time() - used < 0.02


@pytest.mark.skipif(usable_processors() < 2, reason="needs two processors")
def test_of_two_running_threads_on_one_processor_the_second_is_moved(monkeypatch):
    me, allowed, moves = threading.get_native_id(), os.sched_getaffinity(0), []
    assert timer._running_threads()[me] in allowed
    first, second, *_ = sorted(allowed)
    monkeypatch.setattr(os, "sched_getaffinity", lambda thread: allowed)
    monkeypatch.setattr(os, "sched_setaffinity", lambda thread, mask: moves.append((thread, set(mask))))
    monkeypatch.setattr(timer, "_running_threads", lambda: {me: first, 7: second})
    assert (timer.spread_threads(), moves) == (False, [])
    monkeypatch.setattr(timer, "_running_threads", lambda: {me: first, 7: first})
    assert (timer.spread_threads(), moves) == (True, [(7, {second}), (7, allowed)])
