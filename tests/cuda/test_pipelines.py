"""Every form of the pipelined loop is right on a Hopper card. test_compilation.py needs none."""

import pytest
from cuda_devices import H100, gemm
from pipeline_kinds import PIPELINED, one_of_each_kind

from tilewright import UnsupportedError
from tilewright.backends import find_device
from tilewright.backends.cuda.backend import BACKEND
from tilewright.measure.workbench import Workbench


@pytest.mark.parametrize("name", PIPELINED)
def test_each_form_passes_the_check(name):
    try:
        device = find_device("cuda")
    except UnsupportedError as error:
        pytest.skip(str(error))
    if device.architecture != "sm_90":
        pytest.skip("needs Hopper")
    case = PIPELINED[name]
    trials = list(map(Workbench(case, device).check, one_of_each_kind(case.problem, device)))
    assert trials
    assert [f"{x.candidate}: {x.reason}" for x in trials if x.outcome != "ok"] == []


def test_the_problems_reach_every_form():
    configs = [
        BACKEND.resolve(x)[1] for case in PIPELINED.values() for x in one_of_each_kind(case.problem, H100)
    ]
    assert {(x.teams, x.margin > 0) for x in configs} == {
        (teams, y) for teams in (1, 2, 3) for y in (False, True)
    }
    assert any(x.split > 1 for x in configs)


def test_a_kernel_of_a_release_keeps_its_name():
    released = {
        "bulk_store",
        "columns",
        "depth",
        "persistent",
        "prepare_a",
        "rows",
        "stages",
        "swap",
        "warps",
    }
    names = [set(x.config) for x in BACKEND.ranked(gemm("f16", 512, 512, 512), H100) if x.family == "tma"]
    assert released in names
    assert released | {"teams"} in names
