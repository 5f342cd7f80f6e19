"""The commands on a config, with real kernels."""

import csv
import json
from dataclasses import replace

import pytest
import yaml
from tensile_files import config, group, load, problem, saved
from typer.testing import CliRunner

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.backends.webgpu.runtime.gpu import gpu_of
from tilewright.cli.app import app
from tilewright.kernel.family import Tile
from tilewright.measure.workbench import Workbench
from tilewright.tuning.granularity import with_granularity
from tilewright.tuning.results import describe

FORK = {
    **{"ThreadTile": [[7, 8], [2, 2]], "WorkGroup": [[4, 2, 1]], "DepthU": [1, 2]},
    **{"FractionalLoad": [1], "LdsPadA": [0, -1]},
}
TWO_SIZES = config(problem(group((28, 16, 2, 8), (32, 16, 2, 8), **FORK)))


def tilewright(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def adapter():
    try:
        return find_device("webgpu")
    except tw.UnsupportedError as error:
        pytest.skip(str(error))


def test_show_counts_the_space_and_lists_what_is_unsupported(tmp_path):
    fork = FORK | {"VectorWidth": [-1, 2], "DepthV": [1]}
    path = saved(
        tmp_path, config(problem(group((28, 16, 2, 8), **fork)), problem(group((4, 4, 1, 4)), DataType="x"))
    )
    result = tilewright("show", path, "--json", "-")
    document = json.loads(result.stdout)
    assert [(c["status"], c["batch"], c["m"], c["n"], c["k"]) for c in document["cases"]] == [
        *(("ok", 2, 28, 16, 8), ("unsupported", 1, 4, 4, 4))
    ]
    space = document["space"]
    assert (result.exit_code, space["permutations"], space["duplicates"], space["distinct"]) == (0, 17, 8, 4)
    assert space["rejected"] == {"VectorWidth does not divide ThreadTile": 4, "the problem is unsupported": 1}
    assert document["keys"]["unknown"][0]["nearest"] == "DepthU"
    assert all(
        text in result.stderr for text in ("did you mean DepthU", "4 rejected: VectorWidth", "xfloat32")
    )


@pytest.mark.slow
def test_an_exhaustive_run_resumes_and_exports(tmp_path, adapter):
    path, options = saved(tmp_path, TWO_SIZES), ("--backend", "webgpu")
    result = tilewright("tune", path, *options, "--exhaustive", "--json", "-")
    cases = json.loads(result.stdout)["cases"]
    assert [(case["status"], case["trials"]) for case in cases] == [("ok", 4)] * 2
    assert "costs up to 8 trials" in result.stderr
    assert all(case["solution"]["ThreadTile"] in FORK["ThreadTile"] for case in cases)
    again = tw.tune(path, backend="webgpu", exhaustive=True)
    assert [case.trials for case in again.cases] == [0, 0]

    assert tilewright("export", path, *options, "--format", "tensile", "-o", tmp_path / "out").exit_code == 0
    text = (tmp_path / "out/2_BenchmarkData/Cijk_Ailk_Bjlk_SB_00.csv").read_text()
    heading, *rows = csv.reader(text.splitlines(), skipinitialspace=True)
    assert (heading[1:5], len(heading)) == (["SizeI", "SizeJ", "SizeK", "SizeL"], 10 + 4)
    assert [row[1:5] for row in rows] == [["28", "16", "2", "8"], ["32", "16", "2", "8"]]
    (logic_path,) = (tmp_path / "out/3_LibraryLogic").iterdir()
    version, _, _, devices, problem_type, solutions, order, winners = yaml.safe_load(logic_path.read_text())
    assert (list(version), devices, order) == (["MinimumRequiredVersion"], [adapter.name], [2, 3, 0, 1])
    assert (problem_type["DataType"], problem_type["IndexAssignmentsB"]) == (0, [1, 3, 2])
    for (sizes, (index, gflops)), case, row in zip(winners, again.cases, rows, strict=True):
        assert sizes == [case.m, case.n, case.batch, case.k]
        assert solutions[index].items() >= case.solution.items()
        assert gflops == float(row[heading.index(solutions[index]["SolutionNameMin"])]) > 0


def test_equal_kernels_are_built_once_for_all_sizes(tmp_path, adapter, monkeypatch):
    backend, pipelines, built = backend_named("webgpu"), gpu_of(adapter).pipelines, []
    described = pipelines._described
    monkeypatch.setattr(pipelines, "_known", {})
    monkeypatch.setattr(pipelines, "_described", lambda launch: built.append(launch) or described(launch))
    for case in load(tmp_path, TWO_SIZES).cases:
        backend.preload(case.problem, list(backend.input_space(case, adapter).offer.every()), adapter)
    assert len(built) == 4


@pytest.mark.slow
def test_space_chooses_whose_kernels_are_tried(tmp_path, adapter):
    path = saved(tmp_path, config(problem(group((28, 16, 2, 8), **FORK | {"ThreadTile": [[7, 8]]}))))
    (checked,) = json.loads(tilewright("check", path, "--backend", "webgpu", "--json", "-").stdout)["cases"]
    assert (checked["config"]["thread_n"], checked["config"]["thread_m"]) == (7, 8)
    assert (checked["status"], checked["tile_m"], checked["tile_n"], checked["tile_useful"]) == (
        "ok",
        28,
        16,
        1,
    )
    (native,) = tw.tune(path, backend="webgpu", space="native", trials=1).cases
    assert (native.trials, native.solution, native.space_us) == (1, {}, None)
    (both,) = tw.tune(path, backend="webgpu", space="both", trials=4).cases
    assert (both.trials, both.space_config["thread_n"]) == (3, 7)  # One of the native two is stored already.


def test_a_size_that_no_kernel_of_the_file_fits(tmp_path, adapter):
    path = saved(tmp_path, config(problem(group((6, 8, 1, 8), AssertFree0ElementMultiple=[4]))))
    usual, strict = (
        tilewright("check", path, "--backend", "webgpu", *more) for more in ([], ["--space", "file"])
    )
    assert (usual.exit_code, strict.exit_code) == (0, 1)
    assert "own space was used" in usual.stdout
    assert "not a multiple" in strict.stdout


@pytest.mark.parametrize(
    "fork",
    [
        {"ThreadTile": [[8, 8]], "VectorWidth": [8], "WorkGroup": [[2, 2, 1]], "WorkGroupMapping": [-1]},
        {"ThreadTile": [[3, 4]], "WorkGroup": [[2, 2, 2]], "GlobalSplitU": [3], "1LDSBuffer": [1]},
        {"MatrixInstruction": [[16, 16, 4, 1, 1, 1, 1, 1, 1]], "WorkGroupMapping": [2], "LdsPadB": [1]},
    ],
)
def test_unusual_parameters_give_correct_kernels(tmp_path, adapter, fork):
    document = config(problem(group((35, 37, 2, 9), DepthU=[2], FractionalLoad=[1], **fork), DataType="h"))
    (case,) = load(tmp_path, document).cases
    (candidate,) = backend_named("webgpu").input_space(case, adapter).offer.every()
    assert Workbench(case, adapter).check(candidate).outcome == "ok"


def test_cpu_uses_its_own_space_and_runs_past_what_is_unsupported(tmp_path):
    document = config(problem(group((4, 4, 1, 4)), DataType="x"), problem(group((28, 16, 2, 8), **FORK)))
    result = tw.tune(saved(tmp_path, document), backend="cpu", trials=1)
    assert [(case.status, case.trials) for case in result.cases] == [("ok", 1), ("unsupported", 0)]
    assert any("cpu back end's own space" in notice for notice in result.notices)
    assert 0 < result.cases[0].tile_useful <= 1


def test_export_names_the_sizes_that_are_not_tuned(tmp_path):
    path = saved(tmp_path, TWO_SIZES)
    tw.tune(path, backend="cpu", trials=1, case="*_28x*")
    result = tilewright("export", path, "--backend", "cpu", "--format", "tensile", "-o", tmp_path / "out")
    assert result.exit_code == 1
    assert "note: sgemm_NT_32x16x2x8 is left out: it has not been tuned" in result.stderr


def test_granularity_tells_192_from_196(tmp_path):
    cases = load(tmp_path, config(problem(group((192, 1024, 64, 256), (196, 1024, 64, 256))))).cases
    device = replace(find_device("cpu"), units=132)
    rows = [with_granularity(describe(case), case.problem, Tile(128, 64), device) for case in cases]
    assert [(row.tile_m, row.tile_n, row.tile_useful, row.waves, row.last_wave_full) for row in rows] == [
        (64, 128, 1, 12, (3 * 8 * 64 - 11 * 132) / 132),
        (64, 128, 196 / 256, 16, (4 * 8 * 64 - 15 * 132) / 132),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("tune", "--space", "all"), "'file', 'native' or 'both'"),
        (("tune", "--exhaustive", "--trials", "3"), "give one of them"),
        (("show", "--max-sizes", "0"), "at least 1"),
        (("export", "--format", "tensile", "--backend", "cpu", "-o", "out"), "no size has been tuned"),
    ],
)
def test_bad_usage(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = tilewright(*arguments, saved(tmp_path, TWO_SIZES))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_complex_problem_is_tuned_with_its_conjugate_and_exported(tmp_path):
    keys = {"DataType": "C", "TransposeA": True, "TransposeB": False, "ComplexConjugateA": True}
    path = saved(tmp_path, config(problem(group((28, 16, 2, 8)), **keys)))
    (case,) = load(tmp_path, path.read_text()).cases
    # The case is the transposed product, so Tensile's A is its b.
    assert (case.name, case.signature.conjugate_a, case.signature.conjugate_b) == (
        "cgemm_CN_28x16x2x8",
        False,
        True,
    )
    (result,) = tw.tune(path, backend="cpu", trials=1).cases
    assert (result.status, result.dtype) == ("ok", "complex64")
    assert result.peer in ("NumPy", "PyTorch")
    assert result.flops == 8 * 28 * 16 * 2 * 8
    options = ("--backend", "cpu", "-o", tmp_path / "out")
    assert tilewright("export", path, *options, "--format", "tensile").exit_code == 0
    logic = yaml.safe_load(next((tmp_path / "out/3_LibraryLogic").iterdir()).read_text())[4]
    assert (logic["DataType"], logic["ComplexConjugateA"], "ComplexConjugateB" in logic) == (2, True, False)
    assert "cannot have complex factors" in tilewright("export", path, *options).stderr


def test_webgpu_names_the_complex_type_that_it_lacks(tmp_path, adapter):
    path = saved(tmp_path, config(problem(group((28, 16, 2, 8)), DataType="c")))
    (case,) = json.loads(tilewright("check", path, "--backend", "webgpu", "--json", "-").stdout)["cases"]
    assert (case["status"], "has no complex64" in case["reason"]) == ("unsupported", True)
