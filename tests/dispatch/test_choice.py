"""Which kernel a call gets, what reaches it, and what is remembered."""

import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scripted_backend import scripted, standing_in

import tilewright as tw
from tilewright.backends import backend_named
from tilewright.dispatch import launcher
from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.dispatcher import Dispatcher, forget_choices
from tilewright.kernel.candidate import Candidate
from tilewright.library.store import Library

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


@pytest.fixture
def cpu(monkeypatch):
    yield from standing_in("cpu", monkeypatch)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda(monkeypatch, torch):
    yield from standing_in("cuda", monkeypatch)


@pytest.mark.parametrize(
    ("winner", "chosen"),
    [
        (None, "hungry"),
        (scripted("slow"), "slow"),
        (scripted("illegal"), "hungry"),
        (Candidate.of("retired", {}), "hungry"),
    ],
)
def test_a_legal_winner_comes_before_the_default(cpu, monkeypatch, winner, chosen):
    monkeypatch.setattr(Library, "winner", lambda *_: winner)
    assert np.array_equal(tw.matmul(A, B), A @ B)
    assert cpu.loaded == [chosen]


def test_a_kernel_that_does_not_compile_gives_way_to_another_family(monkeypatch):
    backend = backend_named("cpu")
    load, tried = backend.load, []

    def load_or_crash(problem, candidate, device):
        tried.append(candidate.family)
        if len(tried) == 1:
            raise RuntimeError("the compiler crashed")
        return load(problem, candidate, device)

    monkeypatch.setattr(backend, "load", load_or_crash)
    forget_choices()
    with pytest.warns(RuntimeWarning, match="did not compile: the compiler crashed"):
        assert np.array_equal(tw.matmul(A, B), A @ B)
    assert len(set(tried)) == 2


def test_a_choice_is_kept_until_it_is_forgotten(cpu, monkeypatch):
    tw.gemm(A, B)
    monkeypatch.setattr(Library, "winner", lambda *_: scripted("slow"))
    tw.gemm(A + 1, B, alpha=3)
    forget_choices()
    tw.gemm(A, B)
    assert cpu.loaded == ["hungry", "slow"]


def test_a_workspace_that_does_not_fit_is_avoided(cpu):
    cpu.free = 1 << 20
    tw.matmul(A, B)
    assert cpu.loaded == ["frugal"]


def test_a_failed_allocation_falls_back_for_that_call(cuda, torch):
    cuda.errors["hungry"] = torch.OutOfMemoryError()
    assert np.array_equal(tw.matmul(A, B, backend="cuda"), A @ B)
    cuda.errors.clear()
    tw.matmul(A, B, backend="cuda")
    assert [call.behaviour for call in cuda.calls] == ["hungry", "frugal", "hungry"]


def test_a_damaged_library_warns_once(cpu):
    Path(os.environ["TILEWRIGHT_LIBRARY"]).write_bytes(b"not a database" * 100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert np.array_equal(tw.matmul(A, B), A @ B)
        assert np.array_equal(tw.matmul(A, B[:, :2]), A @ B[:, :2])
    assert ["unreadable" in str(warning.message) for warning in caught] == [True]


def test_a_call_creates_no_library(cpu):
    tw.matmul(A, B)
    assert not Path(os.environ["TILEWRIGHT_LIBRARY"]).exists()


def test_a_fixed_candidate_must_be_legal(cpu):
    with pytest.raises(tw.UnsupportedError, match="it is illegal"):
        Dispatcher(scripted("illegal"), cpu.device).matmul(A, B)


def test_an_empty_result_needs_no_kernel(cpu):
    assert tw.matmul(A[:0], B).shape == (0, 4)
    assert tw.matmul(A, tw.pack(B[:, :0])).shape == (2, 0)
    assert tw.trilu(np.ones((0, 3, 3))).shape == (0, 3, 3)
    assert cpu.loaded == cpu.packed == []


def test_the_cache_is_bounded_and_safe_in_threads(cpu, monkeypatch):
    monkeypatch.setattr(launcher, "MOST_PREPARED", 5)

    def multiply(index):
        a = np.full((1 + index % 20, 3), float(index))
        return np.array_equal(tw.matmul(a, B), a @ B)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(multiply, range(400)))
    assert len(launcher.LAUNCHER._prepared) == 5


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_cpu_tensors_are_not_copied(request, torch, backend):
    scripted_backend = request.getfixturevalue(backend)
    a, b, out = torch.tensor(A), torch.tensor(B.T.copy()).T, torch.empty(2, 8, dtype=torch.float64)[:, ::2]
    assert tw.matmul(a, b, out=out, backend=backend) is out
    (call,) = scripted_backend.calls
    assert [call.a, call.b, call.out] == [x.data_ptr() for x in (a, b, out)]


def test_scalars_on_the_device_reach_the_kernel_unread(cuda, torch):
    alpha = torch.tensor([2.0])
    for _ in range(2):
        tw.gemm(torch.tensor(A), torch.tensor(B), alpha=alpha, beta=np.float16(3), backend="cuda")
        assert cuda.calls[-1].alpha.owner is alpha
        assert type(cuda.calls[-1].beta) is float


def test_the_address_of_an_array_is_numpys():
    for array in (A, A[1:, 1:], A[::-1], np.broadcast_to(A, (5, 2, 3)), np.array(1.0)):
        assert view_of(array).address == array.ctypes.data


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_repeated_call_is_not_staged_again(library, monkeypatch):
    native = np.asarray if library == "numpy" else pytest.importorskip("torch").from_numpy
    a, b, whole = native(A), native(B), native(np.arange(9, dtype="int8").reshape(3, 3))
    packed, out = tw.pack(b), native(A @ B)

    def calls():
        tw.gemm(a, b, out, alpha=2.0), tw.gemm(a, packed, out=out), tw.matmul(a, b)
        tw.matmul_integer(whole, whole), tw.trilu(a, 1, upper=False)

    calls()
    staged = []
    monkeypatch.setattr("tilewright.dispatch.launcher.Launcher._stage", lambda *given: staged.append(given))
    calls()
    assert staged == []
