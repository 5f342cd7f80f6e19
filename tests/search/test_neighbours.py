import pytest
from cuda_devices import gemm

from tilewright.kernel.candidate import Candidate
from tilewright.search.neighbours import Neighbour, suggestions

LEADER, WINNER = Candidate.of("one", {"rows": 64}), Candidate.of("other", {"rows": 64})
ESTIMATES = {LEADER: 10.0, WINNER: 12.0}


@pytest.mark.parametrize(
    ("distance", "shipped", "first"),
    [(0.5, True, WINNER), (1, True, LEADER), (1, False, WINNER), (2, False, LEADER)],
)
def test_trust_in_a_shipped_winner_fades_twice_as_fast(distance, shipped, first):
    neighbour = Neighbour(gemm("f16", 64, 64, 64), WINNER, distance, shipped)
    best, second = suggestions([LEADER, WINNER], ESTIMATES.get, [neighbour])
    assert (best.candidate, {best.candidate, second.candidate}) == (first, {LEADER, WINNER})
