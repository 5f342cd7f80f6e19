"""A peer that is far below what the machine can do is timed again, and marked if it stays there."""

import pytest
from planted_backend import PEER_US, Plant, gemm_case


@pytest.mark.parametrize(
    ("peer_times", "reported", "marked"),
    [((PEER_US,), PEER_US, False), ((4e5, PEER_US), PEER_US, False), ((4e5, 3e5), 3e5, True)],
)
def test_a_peer_far_behind(tmp_path, peer_times, reported, marked):
    plant = Plant(tmp_path, peer_us=peer_times)
    result = plant.run("bench", [gemm_case()])
    (row,) = result.cases
    assert (row.peer_us, len(plant.subjects("compare"))) == (reported, len(peer_times))
    for remarks in (row.notes, result.notices):
        assert any("far below what the machine can do" in remark for remark in remarks) == marked
