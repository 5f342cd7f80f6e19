"""What the package ships for the H100 still fits the code, and the recording that it is scored on."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from cuda_devices import H100, gemm

from tilewright.backends.cuda import corrections
from tilewright.backends.cuda.backend import BACKEND
from tilewright.dispatch.choice import fastest_choice
from tilewright.formats.suites import SUITES
from tilewright.kernel.family import Tile
from tilewright.library.known import shipped_winners
from tilewright.library.store import Library

REPLAY = Path(__file__).parents[2] / "benchmarks" / "replay"
CONFIG = {"rows": 128, "columns": 64, "depth": 64, "warps": 4, "stages": 3}
TILE = Tile(128, 64)


def test_every_shipped_winner_is_legal():
    winners = shipped_winners(H100)
    assert winners
    assert {known.device.units for known in winners} == {H100.units}
    assert [why for x in winners if (why := BACKEND.why_illegal(x.problem, x.winner, H100))] == []


@pytest.mark.parametrize("suite", ["gemm", "matmul-integer", "trilu"])
def test_a_fresh_install_has_a_winner_for_each_built_in_case(suite):
    cases = SUITES[suite]()
    assert [x.name for x in cases if not fastest_choice(BACKEND, x.problem, H100, Library()).tuned] == []


def test_each_kind_of_loop_has_a_weight_for_each_trait():
    kinds = json.loads(corrections.WEIGHTS.read_text())
    traits = corrections.traits(gemm("f16", 512, 512, 512), CONFIG, TILE, H100)
    assert {frozenset(weights) for weights in kinds.values()} == {frozenset(traits)}


def test_a_correction_is_the_product_of_its_traits_factors(monkeypatch):
    problem = gemm("f16", 192, 512, 512)
    weights = dict.fromkeys(corrections.traits(problem, CONFIG, TILE, H100), 0.0)
    monkeypatch.setattr(corrections, "_weights", lambda: {"tma 16-bit": weights | {"rows": 0.5, "always": 1}})
    assert corrections.correction(problem, "tma", CONFIG, TILE, H100) == pytest.approx(4.4817, abs=1e-4)
    assert corrections.correction(problem, "tiled", CONFIG, TILE, H100) == 1


def test_the_default_search_leads_a_random_one_in_the_replay():
    command = [sys.executable, REPLAY / "score.py", REPLAY / "h100.json.gz"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = {cells[1].strip(): cells[2:-1] for line in table.splitlines() if len(cells := line.split("|")) > 2}
    ours, chance = ([float(cell.split("%")[0]) for cell in rows[name]] for name in ("default", "random"))
    assert len(ours) == 3
    assert all(own > other for own, other in zip(ours, chance, strict=True))
