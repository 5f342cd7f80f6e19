"""What a test.json expects of a result, and subnormals that a device flushes."""

import json

import numpy as np
import pytest
from bench_files import listed, load, saved, suite
from typer.testing import CliRunner

from tilewright.backends import find_device
from tilewright.cli.app import app
from tilewright.library.store import Library
from tilewright.reference.sample import Sample
from tilewright.reference.toolkit import HostToolkit


@pytest.fixture(params=["numpy", "torch"])
def toolkit(request):
    if request.param == "numpy":
        return HostToolkit()
    torch = pytest.importorskip("torch")
    from tilewright.reference.torch_toolkit import TorchToolkit

    return TorchToolkit(torch.device("cpu"))


def product(a, b, dtype="f32", **output):
    return {"inputs": {"a": listed(a, dtype), "b": listed(b, dtype)}, "outputs": {"y": output}}


def expecting(values, **keys):
    return {"data": {"kind": "values", "values": values}, **keys}


def checked(toolkit, tmp_path, case, result):
    """The sample and the verdict, after a kernel that gives this result."""
    (case,) = load(tmp_path, suite(case)).cases
    sample = Sample(toolkit, case, random=False)
    values = toolkit.upload(np.array(result, case.lowered.out.dtype.name))
    return sample, sample.check(lambda scalars: sample.out.__setitem__(..., values))


ROW, COLUMNS = [[2, 3]], [[4, 1], [5, 2]]  # Their product is [[23, 8]].
BIG = 2**63 - 1


@pytest.mark.parametrize(
    ("case", "result", "message"),
    [
        (product(ROW, COLUMNS, **expecting([23, 8], tolerance=0)), [[23, 8]], None),
        (product(ROW, COLUMNS, **expecting([23.25, 8], tolerance=0.25)), [[23, 8]], None),
        (product(ROW, COLUMNS, **expecting([25, 8], tolerance=1, relTolerance=0.05)), [[23, 8]], None),
        (
            product(ROW, COLUMNS, **expecting([23.5, 12], tolerance=0.25)),
            [[23, 8]],
            "the file expects 12 where the product is 8 "
            "(at [0, 1]; 2 of 2 elements differ; its tolerance is 0.25)",
        ),
        ({**product(ROW, COLUMNS, **expecting([24, 8])), "tolerance": 1}, [[23, 8]], None),
        ({**product(ROW, COLUMNS, **expecting([24, 8], tolerance=0)), "tolerance": 1}, [[23, 8]], "24 where"),
        (product(ROW, COLUMNS, **expecting([23.000002, 8])), [[23, 8]], None),
        (product(ROW, COLUMNS, **expecting([23.001, 8])), [[23, 8]], "expects 23.001 where"),
        (product(ROW, COLUMNS, **expecting([23, "NaN"], tolerance=9)), [[23, 8]], "expects nan where"),
        (
            product(ROW, COLUMNS, **expecting([23, "Infinity"], relTolerance=1)),
            [[23, 8]],
            "expects inf where",
        ),
        (
            product([["NaN"], ["Infinity"]], [[1]], **expecting(["NaN", "Infinity"], tolerance=0)),
            [[np.nan], [np.inf]],
            None,
        ),
        (product([[0.1]], [[1]], "f16", **expecting([0.1], tolerance=0)), [[0.1]], None),
        (product(ROW, COLUMNS, tolerance=1e-5), [[23.000002, 8]], None),
        (
            product(ROW, COLUMNS, tolerance=1e-6),
            [[23.000002, 8]],
            "the file's tolerance is 1e-06, and the product is 23.000002 where the reference is 23 ",
        ),
        (product(ROW, COLUMNS, "s8", **expecting([23, 8])), [[23, 8]], None),
        (product(ROW, COLUMNS, "s8", **expecting([23, 9], tolerance=1)), [[23, 8]], None),
        (product(ROW, COLUMNS, "s8", **expecting([23, -9])), [[23, 8]], "expects -9 where the product is 8"),
        (
            {"inputs": {"x": listed([[BIG]], "i64")}, "outputs": {"y": expecting([BIG - 1], tolerance=0)}},
            [[BIG]],
            f"expects {BIG - 1} where the result is {BIG}",
        ),
    ],
)
def test_a_correct_result_is_held_against_the_file(toolkit, tmp_path, case, result, message):
    sample, verdict = checked(toolkit, tmp_path, case, result)
    assert verdict.fault is None
    unmet = sample.unmet_expectation()
    assert message in unmet if message else unmet is None


@pytest.mark.parametrize(
    ("case", "result", "explained"),
    [
        (product([[4e-39, 1]], [[5e37], [3]]), [[3]], True),
        (product([[4e-39, 1]], [[5e37], [3]]), [[0]], False),
        (product([[4e-39, 1]], [[5e37], [3]]), [[3.1]], False),
        (product([[2e-20]], [[2e-20]]), [[0]], True),
        (product([[2e-20]], [[2e-20]]), [[8e-40]], False),
        (product([[2e-20]], [[2e-20]]), [[2e-38]], False),
        (product([[1e-19] * 4], [[1e-19]] * 4), [[0]], True),  # Only the terms are subnormal.
        (product([[2e-20], [1]], [[2e-20]]), [[0], [0]], False),
        (product([[4e-39]], [["Infinity"]]), [[np.nan]], True),
        (product([[1e-5]], [[1000]], "f16"), [[0]], True),
        (product(ROW, COLUMNS), [[23, 0]], False),
        (product(ROW, COLUMNS, "s8"), [[0, 0]], False),
    ],
)
def test_flushing_is_blamed_only_where_it_gives_the_result(toolkit, tmp_path, case, result, explained):
    sample, verdict = checked(toolkit, tmp_path, case, result)
    assert verdict.fault
    assert sample.flushing_explains_fault() == explained


def test_a_wrong_expectation_fails_its_case_and_costs_no_kernel_its_place(tmp_path):
    cases = [product([[2, 3]], [[4], [5]], "s8", **expecting([value], tolerance=0)) for value in (999, 23)]
    path, device = saved(tmp_path, suite(*cases)), find_device("cpu")
    problem = load(tmp_path, suite(*cases)).cases[0].problem
    for command in ("tune --trials 1", "check"):
        run = CliRunner().invoke(app, [*command.split(), str(path), "--backend", "cpu", "--json", "-"])
        wrong, right = json.loads(run.stdout)["cases"]
        assert (run.exit_code, wrong["status"], right["status"]) == (1, "wrong", "ok")
        assert wrong["reason"].startswith("the file expects 999 where the product is 23")
        assert Library().winner(problem, device) is not None
        assert {trial.outcome for trial in Library().trials(problem, device)} == {"ok"}


def test_the_reported_files_give_their_results(shared):
    folder = shared / "inputs/reported"
    paths = sorted(map(str, [*folder.glob("*.bench.json"), *folder.glob("*.test.json")]))
    run = CliRunner().invoke(app, ["check", *paths, "--backend", "cpu", "--json", "-"])
    cases = json.loads(run.stdout)["cases"]
    assert [case["name"] for case in cases if case["status"] != "ok"] == ["expected-is-false"]
    assert len(cases) == 7
