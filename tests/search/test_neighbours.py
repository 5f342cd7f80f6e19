import pytest
from cuda_devices import gemm

from tilewright.kernel.candidate import Candidate
from tilewright.search.neighbours import Neighbour, suggestions

LEADER, WINNER = Candidate.of("one", {"rows": 64}), Candidate.of("other", {"rows": 64})
ESTIMATES = {LEADER: 10.0, WINNER: 11.0}


@pytest.mark.parametrize(
    ("distance", "shipped", "first"),
    [(0.25, True, WINNER), (0.5, True, LEADER), (2, False, WINNER), (3, False, LEADER)],
)
def test_a_shipped_winner_is_trusted_less_than_the_users(distance, shipped, first):
    neighbour = Neighbour(gemm("f16", 64, 64, 64), WINNER, distance, shipped)
    best, second = suggestions([LEADER, WINNER], ESTIMATES.get, [neighbour])
    assert (best.candidate, {best.candidate, second.candidate}) == (first, {LEADER, WINNER})
