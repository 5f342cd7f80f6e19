"""`tilewright export` as a command, and `--format bench`."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from bench_files import gemm_case, saved, suite, tensor
from export.exported import AWKWARD_NAME, LARGE_GPU, export_kernels
from report.results import tilewright

from tilewright.backends import backend_named, find_device
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.pins import pinned_space
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.measure.worker_service import Equipment
from tilewright.problem.case import AnyData
from tilewright.problem.errors import UnsupportedError
from tilewright.tuning.device_run import chosen_device

SQUARE = {"a": tensor([64, 64]), "b": tensor([64, 64])}


@pytest.fixture
def gpu(monkeypatch):
    """Exporting needs only the device's description."""
    described = Equipment(find_device=lambda *_: LARGE_GPU)
    monkeypatch.setattr(
        "tilewright.tuning.device_run.chosen_device", lambda _, asked: chosen_device(described, asked)
    )
    return LARGE_GPU


def cases_of(source):
    return load_cases([source], Selection()).cases


def store(case, device, *fastest_first):
    with closing(Ledger(Library(), device)) as ledger:
        for time_us, candidate in enumerate(fastest_first, 1):
            ledger.record(case.problem, Trial(candidate, "ok", timing=Timing(time_us, 0, 1)), "")
        ledger.store_winner(case.problem, fastest_first[0], "", 1)


def test_names_reach_neither_paths_nor_code(tmp_path, gpu):
    path = saved(tmp_path, suite(gemm_case(AWKWARD_NAME), gemm_case("矩陣", inputs=SQUARE)))
    run = tilewright("export", path, "-o", tmp_path / "out", "--name", "mine")
    written = [file for file in tmp_path.rglob("*") if file.is_file() and file != path]
    assert (run.exit_code, sorted(run.stdout.split())) == (0, sorted(map(str, written)))
    assert "2 of 2 cases are not tuned" in run.stderr
    assert {file.parent for file in written} == {tmp_path / "out", tmp_path / "out/wgsl"}
    assert [file for file in written if "${x}" in file.read_text() or "矩" in file.read_text()] == []


def test_only_an_earlier_export_is_overwritten(tmp_path, gpu):
    arguments = ("export", "--gemm", "8x8x8", "-o", tmp_path)
    assert [tilewright(*arguments).exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "README.md").write_text("# My project")
    (tmp_path / "tuned.js").unlink()
    run = tilewright(*arguments)
    assert (run.exit_code, "README.md is not from an earlier export" in run.stderr) == (2, True)
    assert ((tmp_path / "README.md").read_text(), (tmp_path / "tuned.js").exists()) == ("# My project", False)


def test_a_case_with_no_kernel_is_left_out_with_status_1(tmp_path, gpu):
    doubles = gemm_case("doubles", inputs={"a": tensor([2, 2], "f64"), "b": tensor([2, 2], "f64")})
    run = tilewright("export", saved(tmp_path, suite(doubles, gemm_case())), "-o", tmp_path / "out")
    assert (run.exit_code, "doubles is left out: WGSL has no float64" in run.stderr) == (1, True)
    assert (tmp_path / "out/tuned.js").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--format", "bnch"], "did you mean 'bench'"),
        (["--name", "../x"], "cannot name a module"),
        (["--name", "torch"], "cannot name a module"),
        (["--format", "bench", "-o", "."], "is an input"),
        (["-o", "suite.json/inside"], "cannot be written"),
    ],
)
def test_refusals_leave_the_input_alone(tmp_path, monkeypatch, gpu, options, message):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, suite(gemm_case()))
    run = tilewright("export", "suite.json", "-o", "out", *options)
    assert (run.exit_code, message in run.stderr) == (2, True), run.stderr
    assert (list(tmp_path.iterdir()), json.loads(path.read_text())) == ([path], suite(gemm_case()))


def test_bench_pins_the_files_own_tunables_and_keeps_the_rest(tmp_path, gpu):
    space = {"TILE": [4, 8, 16], "sgmatConfig": [2, 3]}
    document = suite(
        gemm_case("named", inputs=SQUARE, provenance="kept"),
        gemm_case("ours"),
        gemm_case("untuned", inputs={"a": tensor([5, 3]), "b": tensor([3, 4])}),
        tunableSpace=space,
    )
    path = saved(tmp_path, f"// A comment\n{json.dumps(document)}")
    named, ours, _ = cases_of(path)
    own = next(x for x in backend_named("webgpu").ranked(ours.problem, gpu) if x.family == "tiled")
    store(named, gpu, Candidate.of("square", {"tile": 16}), Candidate.of("square", {"tile": 4}))
    store(ours, gpu, own, Candidate.of("square", {"tile": 4}), Candidate.of("square", {"tile": 8}))
    run = tilewright("export", path, "--format", "bench", "-o", tmp_path / "out")
    assert (run.exit_code, "1 of 3 cases are not tuned" in run.stderr) == (0, True)
    document["cases"][0]["tunables"] = {"TILE": 16}
    document["cases"][1]["tunables"] = {"TILE": 4, "tilewright.webgpu": str(own)}
    assert json.loads((tmp_path / "out/suite.json").read_text()) == document


def test_a_pinned_suite_runs_its_winners_with_no_library(tmp_path):
    path, device = saved(tmp_path, suite(gemm_case(inputs=SQUARE))), find_device("cpu")
    (case,) = cases_of(path)
    winner = backend_named("cpu").ranked(case.problem, device)[-1]
    store(case, device, winner)
    tilewright("export", path, "--backend", "cpu", "--format", "bench", "-o", tmp_path / "pinned.json")
    options = ("--backend", "cpu", "--library", tmp_path / "empty", "--json", "-")
    (checked,) = json.loads(tilewright("check", tmp_path / "pinned.json", *options).stdout)["cases"]
    assert (checked["status"], checked["kernel"], checked["config"]) == ("ok", winner.family, winner.config)


@pytest.mark.parametrize("name", ["demo", "gemm", "matmul-integer", "trilu"])
def test_a_built_in_suite_is_written_as_a_file_with_the_same_cases(tmp_path, gpu, name):
    def essence(case):
        return replace(case, source="", fills={r: f for r, f in case.fills.items() if f != AnyData()})

    assert tilewright("export", name, "--format", "bench", "-o", tmp_path).exit_code == 0
    assert list(map(essence, cases_of(tmp_path / f"{name}.json"))) == list(map(essence, cases_of(name)))


@pytest.mark.parametrize(
    "pin", ["", "other", "square", "square tile=0", "square tile=*/", "square tile=4 x=1", 7]
)
def test_a_pin_that_names_no_legal_kernel_is_refused(tmp_path, pin):
    (case,) = cases_of(saved(tmp_path, suite(gemm_case(tunables={"tilewright.webgpu": pin}))))
    with pytest.raises(UnsupportedError, match=r"the pinned tilewright\.webgpu cannot run"):
        pinned_space(backend_named("webgpu"), case, LARGE_GPU)


def test_an_untuned_case_gets_the_kernel_of_a_call_and_so_none_that_was_wrong(tmp_path, gpu):
    (case,) = cases_of(saved(tmp_path, suite(gemm_case("square", inputs=SQUARE))))
    leader, runner_up = backend_named("webgpu").ranked(case.problem, gpu)[:2]
    with closing(Ledger(Library(), gpu)) as ledger:
        ledger.record(case.problem, Trial(leader, "wrong"), "")
    (entry,) = export_kernels([case], gpu, tmp_path / "kernels")
    assert (entry.candidate, entry.tuned) == (runner_up, False)


@pytest.mark.parametrize(
    "given", ["gemm-fp8", "grouped", "--gemm 4x4x4 --dtype f16 --out-dtype f32", "--gemm 4x4x4 --groups 2"]
)
def test_what_a_bench_file_cannot_say_is_not_written_as_something_else(tmp_path, given):
    options = ["--backend", "cpu", "--format", "bench", "-o", tmp_path / "out"]
    result = tilewright("export", *given.split(), *options)
    assert (result.exit_code, (tmp_path / "out").exists()) == (2, False)
    assert "a bench.json Gemm has no" in " ".join(result.stderr.split())
