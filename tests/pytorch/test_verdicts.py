"""Who gets a product, and that the choice is kept."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tilewright.backends import backend_named, find_device
from tilewright.library import database
from tilewright.library.contents import library_verdicts
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.torch import explain, host_clock, race, racetrack, selection
from tilewright.torch.race import Race


@pytest.fixture
def races(monkeypatch):
    """Stands for the clock: a variant takes `times[name]` at each size, or else 5, and PyTorch takes 10."""
    races = SimpleNamespace(times={}, run=[])

    def times(self):
        races.run.append(contest := self._contest)
        usual = {variant.name: 5 for variant in contest.variants} | {"PyTorch": 10}
        given = {name: races.times.get(name, time) for name, time in usual.items()}
        return {n: x if isinstance(x, list) else [x] * len(contest.raced_rows) for n, x in given.items()}

    monkeypatch.setattr(Race, "times", times)
    monkeypatch.setattr(selection, "threads_are_free", lambda: True)
    return races


@pytest.fixture
def run(compiled):
    """Compiles afresh, as another process would, and gives the calls that are ours."""

    def run(model=None, rows=3, **options):
        torch.compiler.reset()
        compiled.graphs.clear()
        model, x = model or nn.Linear(8, 8), torch.randn(rows, 8)
        assert_close(compiled(model, always=False, **options)(x), model(x))
        return compiled.ours

    return run


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.last = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x):
        return x + self.last(self.left(x) * self.right(x))


@pytest.mark.parametrize(
    ("times", "calls"),
    [
        ({}, [(False, False), (False, False), (False, True)]),
        ({"in place, fused": 5.5, "packed, fused": 5.5}, [(False, False)] * 3),
        ({"packed": 4.7, "packed, fused": 4.7}, [(False, False), (False, False), (False, True)]),
        ({"packed": 4, "packed, fused": 4}, [(True, False), (True, False), (True, True)]),
        ({"stacked": 4}, [(True, False), (False, True)]),
        ({"PyTorch": 4.5}, []),
    ],
)
def test_the_fastest_form_runs_and_a_packed_one_has_to_earn_its_memory(run, races, times, calls):
    races.times = times
    assert [(bool(node.args[3]), node.args[9] is not None) for node in run(Block(), pack=True)] == calls


@pytest.mark.parametrize(("ours", "calls"), [([11, 5], 1), ([2, 14], 0), ([14, 2], 0), ([12, 9], 0)])
def test_changing_rows_are_judged_at_several_counts_whichever_came_first(run, races, ours, calls):
    races.times = {"in place": ours}
    assert [len(run(rows=rows, dynamic=True)) for rows in (3, 100)] == [calls] * 2
    assert [contest.raced_rows for contest in races.run] == [(8, 256)]
    assert ("loses badly at some sizes" in explain()) == (14 in ours)


def test_a_verdict_is_kept_until_something_outdates_it(run, races, monkeypatch):
    def store_a_winner():
        cpu, device, problem = backend_named("cpu"), find_device("cpu"), races.run[0].variants[0].case.problem
        with closing(Ledger(Library(), device)) as ledger:
            ledger.store_winner(problem, cpu.ranked(problem, device)[-1], "", 1.0)

    def edit(assignment):
        with closing(sqlite3.connect(Library().path)) as connection, connection:
            connection.execute(f"UPDATE verdicts SET {assignment}")

    threads = torch.get_num_threads()
    changes = [
        lambda: None,
        store_a_winner,
        lambda: monkeypatch.setattr(torch, "__version__", type(torch.__version__)(f"{torch.__version__}1")),
        lambda: torch.set_num_threads(threads + 1),
        lambda: edit("compiler = 'another'"),
        lambda: edit("""times = '{"in place": [0], "PyTorch": [1]}'"""),
        lambda: edit("times = 'torn'"),
    ]
    try:
        for number, change in enumerate(changes, 1):
            change()
            races.times = {"in place": 5 if number % 2 else 20}
            assert len(run()) == number % 2
            races.times = {"in place": 20 if number % 2 else 5}
            assert (len(run()), len(races.run)) == (number % 2, number)
    finally:
        torch.set_num_threads(threads)


@contextmanager
def locked(monkeypatch):
    with closing(sqlite3.connect(Library().path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr(database, "_BUSY_TIMEOUT_S", 1e6)  # Nothing may wait as a run does.
        yield


@contextmanager
def read_only(monkeypatch):
    monkeypatch.setattr(database, "os", SimpleNamespace(**vars(os) | {"access": lambda *_: False}))
    yield


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("closed", [locked, read_only])
def test_a_library_that_takes_no_verdict_costs_only_the_race(run, races, monkeypatch, closed):
    run()
    with closed(monkeypatch):
        assert [len(run(rows=rows)) for rows in (3, 4, 4)] == [1] * 3
    assert (len(races.run), len(library_verdicts(Library()))) == (3, 1)


def test_busy_processors_do_not_decide(run, races, monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(selection, "threads_are_free", lambda: torch.get_num_threads() == 1)
    torch.set_num_threads(2)
    try:
        assert (len(run()), len(run()), len(races.run), torch.get_num_threads()) == (1, 1, 1, 2)
    finally:
        torch.set_num_threads(threads)
    assert [json.loads(verdict.setting)["threads"] for verdict in library_verdicts(Library())] == [1]
    assert "the processors were busy" in explain()


@pytest.mark.parametrize(("steps_ms", "free"), [([0.01], True), ([8], False), ([0.01] * 400 + [4], False)])
def test_stalls_show_that_the_processors_are_busy(monkeypatch, steps_ms, free):
    now, calls = [0.0], count()

    def op():
        now[0] += steps_ms[next(calls) % len(steps_ms)] / 1000

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(host_clock, "threaded_op", lambda: op)
    monkeypatch.setattr(host_clock, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    assert host_clock.threads_are_free() == free


def test_without_a_cuda_graph_the_hosts_time_counts(run, monkeypatch):
    """The CPU stands for a GPU on which our kernel saves 4 µs, and costs the host 15 more."""
    monkeypatch.setattr(backend_named("cpu"), "runs_on_host", False)
    monkeypatch.setattr(racetrack, "device_times_us", lambda *_: [6.0, 10.0])
    monkeypatch.setattr(racetrack, "host_times_us", lambda contenders: [30.0, 15.0])
    assert (len(run()), len(run(captured=True))) == (0, 1)
    with torch._inductor.config.patch({"triton.cudagraphs": True}):
        assert len(run()) == 1
    assert len(library_verdicts(Library())) == 2


@pytest.mark.slow
def test_a_new_process_races_without_a_warning(device):
    """Its first kernels are ours, before anything else has started the compiler."""
    program = f"""
import torch, tilewright.torch
model, x = torch.nn.Linear(512, 512).to("{device}"), torch.randn(2048, 512, device="{device}")
with torch.no_grad():
    torch.testing.assert_close(torch.compile(model, backend="tilewright")(x), model(x))
print(tilewright.torch.explain())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert "(raced" in run.stdout, run.stdout


def test_the_race_reads_cold_weights_and_the_models_own_first(run, monkeypatch):
    model, read = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3))), []
    small_cache = replace(find_device("cpu"), cache_bytes=(640,))  # Twice that is five weights.
    monkeypatch.setattr(selection, "device_at", lambda place: small_cache)
    monkeypatch.setattr(selection, "choose", lambda backend, problem, *_: backend.ranked(problem, here)[0])
    monkeypatch.setattr(selection, "threads_are_free", lambda: True)
    monkeypatch.setattr(race, "launch", lambda a, b, *_, **__: read.append(b.data_ptr()))
    monkeypatch.setattr(race, "_product", lambda a, b, *_: lambda: read.append(b.data_ptr()))
    here = find_device("cpu")
    run(model)
    timed = read[2:]
    assert all(len(set(timed[start : start + 5])) == 5 for start in range(len(timed) - 4))
    assert {layer.weight.data_ptr() for layer in model} < set(timed)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("dynamic", [False, True])
def test_every_kind_of_product_is_really_raced_and_no_random_number_is_drawn(run, monkeypatch, dynamic):
    block = Block()

    def model(x):
        batch = x.expand(2, -1, -1)
        products = (
            torch.baddbmm(x, batch, x.T.expand(2, -1, -1) @ batch),
            torch.addmm(x, x, block.last.weight.T),
        )
        return block(x), x.tril(), x @ block.last.bias, *products

    monkeypatch.setattr(selection, "threads_are_free", lambda: True)
    torch.manual_seed(1)
    run(model, pack=True, dynamic=dynamic)
    after = torch.get_rng_state()
    torch.manual_seed(1)
    torch.randn(3, 8)
    assert torch.equal(after, torch.get_rng_state())
    assert explain().count("(raced)") == 8


PROGRAM = """
import sys, torch, tilewright.torch
from tilewright.torch.backend import compile_graph
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)).bfloat16()
x = torch.randn(int(sys.argv[1]), 64).bfloat16()
with torch.no_grad():
    torch.compile(model, backend=compile_graph, dynamic=True)(x)
print(tilewright.torch.explain(), dict(torch._dynamo.utils.counters["inductor"]))
"""


@pytest.mark.slow
def test_a_second_process_neither_races_nor_misses_inductors_cache(tmp_path):
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path), "PYTHONUTF8": "1"}
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM, rows], env=environment, encoding="utf-8")
        for rows in ("5", "9")
    )
    assert (first.count("(raced)"), "fxgraph_cache_miss" in first) == (2, True)
    assert (second.count("(stored)"), "fxgraph_cache_miss" in second) == (2, False)
    assert "fxgraph_cache_hit" in second
