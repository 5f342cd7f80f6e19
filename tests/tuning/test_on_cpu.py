"""A whole run with real kernels."""

from planted_backend import gemm_case

from tilewright.library.store import Library
from tilewright.tuning.options import RunOptions
from tilewright.tuning.run import run_cases


def test_tune_stores_a_real_winner_and_resumes(tmp_path):
    case, options = gemm_case(m=40), RunOptions(backend="cpu", trials=2, library=tmp_path / "library.sqlite")
    first, second = (run_cases("tune", [case], options) for _ in range(2))
    assert [(run.cases[0].status, run.cases[0].trials) for run in (first, second)] == [("ok", 2), ("ok", 0)]
    (row,) = second.cases
    assert 0 < row.time_us <= row.default_us
    assert row.peer_us > 0
    winner = Library(options.library).winner(case.problem, second.device)
    assert (winner.family, winner.config) == (row.kernel, row.config)
