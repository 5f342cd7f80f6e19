"""A new row count takes its range's kernel, if and only if the call is the same product with other rows."""

from contextlib import closing
from itertools import product

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.dispatch import launcher, prepared
from tilewright.dispatch.arrays import view_of
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.row_counts import range_of
from tilewright.kernel.trial import Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Signature


def whole(*shape, dtype="float32"):
    """Small whole numbers, so that every order of summing gives the same."""
    return np.random.default_rng(shape).integers(0, 9, shape).astype(dtype)


B = whole(6, 5)


@pytest.fixture
def own_choices(monkeypatch):
    """The row counts that were given a kernel of their own."""
    counts, load = [], launcher.load_kernel
    monkeypatch.setattr(launcher, "load_kernel", lambda p, *rest: counts.append(p.m) or load(p, *rest))
    forget_choices()
    return counts


@pytest.fixture
def eager(own_choices, monkeypatch):
    monkeypatch.setattr(prepared, "OWN_CHOICES", 1)
    return own_choices


def test_ranges_tile_the_counts():
    ranges = sorted({range_of(rows) for rows in range(2, 1025)}, key=min)
    assert [rows for counts in ranges for rows in counts] == list(range(2, 1025))
    assert [counts[-1] for counts in ranges] == [4, 8, 16, 32, 64, 128, 256, 384, 512, 768, 1024]


def test_after_a_few_counts_no_further_one_is_chosen_for(own_choices):
    for batch, length in product((1, 2, 3), range(1, 60)):
        a = whole(batch, length, 6)
        assert np.array_equal(tw.matmul(a, B), a @ B)
    assert own_choices == [1, 2, 3, 4, 5]


LAYOUTS = {
    "padded rows": (lambda n: whole(n, 9)[:, :6], True),
    "every other row": (lambda n: whole(2, 2 * n, 6)[:, ::2], True),
    "one row repeated": (lambda n: np.broadcast_to(whole(6), (n, 6)), True),
    "a batch of single rows": (lambda n: whole(n, 1, 6), True),
    "columns": (lambda n: whole(6, n).T, False),
    "part of a cache": (lambda n: whole(2, 40, 6)[:, :n], False),
    "a batch repeated": (lambda n: np.broadcast_to(whole(n, 6), (2, n, 6)), False),
}


@pytest.mark.parametrize(("make", "shares"), LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("b", [B, whole(3, 1, 6, 5)], ids=["one", "stacked"])
def test_any_layout_of_the_rows(eager, make, shares, b):
    for a in map(make, (4, 9, 12, 2, 33)):
        assert np.array_equal(tw.matmul(a, b), a @ b)
    assert len(eager) == (1 if shares else 5)


def test_what_fits_one_count_is_refused_for_another(eager):
    column, zeros, out = whole(4, 1), whole(4, dtype="uint8"), np.empty((4, 5), "float32")
    calls = [
        lambda n: tw.gemm(whole(n, 6), B, column),
        lambda n: tw.gemm(whole(n, 6), B, np.broadcast_to(whole(5), (4, 5))),
        lambda n: tw.gemm(whole(1, n, 6), B, whole(4, 5)),
        lambda n: tw.gemm(whole(n, 6), B, out=out),
        lambda n: tw.gemm(whole(n, 6), whole(4, 5), trans_a=True),
        lambda n: tw.matmul(whole(n - 3, 2, 6), whole(3, 6, 5)),
        lambda n: tw.matmul_integer(whole(n, 6, dtype="uint8"), B.astype("int8"), zeros),
    ]
    for call in calls:
        call(4)
        with pytest.raises(tw.InputError):
            call(7)


@pytest.mark.parametrize("stack", [(), (3,)])
def test_an_out_that_only_the_further_rows_overlap(eager, stack):
    b = whole(*stack, 6, 5)
    for rows, first in ((2, "a"), (60, "a"), (61, "out")):
        memory, size = whole(2000), np.prod((*stack, rows, 5))
        a_at, out_at = (0, rows * 6 // 8 * 4) if first == "a" else (size // 12 * 4, 0)
        a, out = memory[a_at:][: rows * 6].reshape(rows, 6), memory[out_at:][:size].reshape(*stack, rows, 5)
        expected = a @ b
        assert np.array_equal(tw.matmul(a, b, out=out), expected)


def test_a_count_that_the_library_knows_keeps_its_own_choice(eager):
    cpu, device = backend_named("cpu"), find_device("cpu")
    won, faulted = (
        lower(Signature("MatMul", view_of(whole(n, 6)).layout, view_of(B).layout)) for n in (7, 11)
    )
    with closing(Ledger(Library(), device)) as ledger:
        ledger.store_winner(won.problem, cpu.ranked(won.problem, device)[-1], "", 1.0)
        ledger.record(faulted.problem, Trial(cpu.ranked(faulted.problem, device)[0], "wrong", "planted"), "")
    for rows in range(2, 20):
        tw.matmul(whole(rows, 6), B)
    assert eager == [2, 7, 11]


def test_a_range_that_does_not_load_leaves_each_count_its_own_kernel(eager, monkeypatch):
    monkeypatch.setattr(backend_named("cpu"), "load_range", lambda *_: 1 / 0)
    for a in (whole(rows, 6) for rows in (5, 6, 7)):
        assert np.array_equal(tw.matmul(a, B), a @ B)
    assert eager == [5, 6, 7]


def test_every_count_is_recorded(eager, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_RECORD", str(tmp_path / "calls.jsonl"))
    for rows in range(2, 12):
        tw.matmul(whole(rows, 6), B)
    assert len((tmp_path / "calls.jsonl").read_text().splitlines()) == 10
