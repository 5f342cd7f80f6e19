"""What a search is said to cost, and the time that a limit sets aside."""

from planted_backend import Plant, gemm_case

from tilewright.problem.case import Case
from tilewright.problem.dtypes import INT8
from tilewright.problem.signature import Layout, Signature
from tilewright.tuning.budget import Effort
from tilewright.tuning.forecast import forecast
from tilewright.tuning.options import RunOptions

HUGE = gemm_case("huge", m=10**13)
INTEGERS = Case("no kernel", Signature("MatMulInteger", *[Layout.dense(INT8, (10**4, 10**4))] * 2))


def test_what_cannot_run_is_not_forecast_and_takes_no_share_of_the_time_limit(tmp_path):
    heard = []
    cases = [HUGE, gemm_case(), INTEGERS]
    result = Plant(tmp_path).run("tune", cases, on_efforts=heard.extend, trials=8, time_limit_s=600.0)
    assert [(row.status, row.trials) for row in result.cases] == [
        ("skipped", 0),
        ("ok", 8),
        ("unsupported", 0),
    ]
    assert "of memory" in result.cases[0].reason
    assert forecast(heard, RunOptions(), 0).startswith(
        "tuning 1 problem costs up to 8 trials, or very roughly 2 seconds, without the 2 that cannot run"
    )


def test_sizes_that_are_left_out_cannot_run_as_often_as_the_sampled_ones():
    efforts = [Effort(10, 1.0, 0.0), Effort(0, 0.0, 0.0)]
    assert "the 6 sizes that are left out, it would be 40 seconds" in forecast(efforts, RunOptions(), 6)
