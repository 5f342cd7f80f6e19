"""What the package ships for the H100 still fits the code, and the recording that it is scored on."""

import math
import subprocess
import sys
from pathlib import Path

import pytest
from cuda_devices import H100, gemm

from tilewright.backends.cuda.backend import BACKEND
from tilewright.backends.cuda.families import corrections
from tilewright.dispatch.choice import fastest_choice
from tilewright.formats.suites import SUITES
from tilewright.kernel.forest import Forest
from tilewright.library.known import shipped_winners
from tilewright.library.store import Library

REPLAY = Path(__file__).parents[2] / "benchmarks" / "replay"


def test_every_shipped_winner_is_legal():
    winners = shipped_winners(H100)
    assert winners
    assert {known.device.units for known in winners} == {H100.units}
    assert [why for x in winners if (why := BACKEND.why_illegal(x.problem, x.winner, H100))] == []


@pytest.mark.parametrize("suite", ["gemm", "matmul-integer", "matmul-nbits", "trilu"])
def test_a_fresh_install_has_a_winner_for_each_built_in_case(suite):
    cases = [case for case in SUITES[suite]() if case.preset not in ("laptop", "browser")]
    assert [x.name for x in cases if not fastest_choice(BACKEND, x.problem, H100, Library()).tuned] == []


def test_the_forest_was_fitted_to_the_traits_that_it_is_given():
    problem = gemm("f16", 512, 512, 512)
    family, config = BACKEND.resolve(BACKEND.ranked(problem, H100)[0])
    given = corrections.traits(problem, family, config, 5.0, H100)
    assert list(given) == Forest.load(corrections.FOREST).names


@pytest.mark.parametrize(
    ("problem", "factor"),
    [
        (gemm("f16", 192, 512, 512), math.e),
        (gemm("f32", 1, 1, 50000), math.e),
        (gemm("f32", 64, 64, 0), math.e),
        (gemm("f32", 64, 64, 64, precision="tf32"), 1),
        (gemm("f64", 64, 64, 64), math.e),
    ],
)
def test_the_forest_scales_the_estimates_of_recorded_types_only(monkeypatch, problem, factor):
    monkeypatch.setattr("tilewright.kernel.forest._loaded", lambda path: Forest([], [0], [-1], [1.0], [0]))
    for candidate in BACKEND.ranked(problem, H100):
        family, config = BACKEND.resolve(candidate)
        plain_us = family.estimate_us(problem, config, H100)
        assert BACKEND.estimate_us(problem, candidate, H100) == pytest.approx(factor * plain_us)


@pytest.mark.slow
def test_the_default_search_leads_a_random_one_in_the_replay():
    command = [sys.executable, REPLAY / "score.py", REPLAY / "h100.json.gz"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = {cells[1].strip(): cells[2:-1] for line in table.splitlines() if len(cells := line.split("|")) > 2}
    ours, chance = ([float(cell.split("%")[0]) for cell in rows[name]] for name in ("default", "random"))
    assert len(ours) == 3
    assert all(own > other for own, other in zip(ours, chance, strict=True))
