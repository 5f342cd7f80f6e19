"""The commands in this process. No kernel runs here."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from importlib import metadata

import pytest
from bench_files import gemm_case, saved, suite, tensor
from typer.testing import CliRunner

import tilewright as tw
from tilewright.cli.app import app
from tilewright.kernel.device import Device
from tilewright.tuning.options import RunOptions
from tilewright.tuning.results import RunResult, describe


def tilewright(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def pretend_run(monkeypatch):
    """Replaces the run with one whose last case ends as told, and gives the list of its calls."""

    def pretend(status="ok", interrupted=False):
        calls = []

        def run_cases(mode, cases, options, progress, **_):
            calls.append((mode, [case.name for case in cases], options))
            *rows, last = map(describe, cases)
            rows.append(replace(last, status=status, reason=None if status == "ok" else "as told"))
            device = Device("cpu", 0, "Some CPU", "x", "", "", 2, 2**30)
            return RunResult(device=device, cases=tuple(rows), interrupted=interrupted)

        monkeypatch.setattr("tilewright.tuning.run.run_cases", run_cases)
        return calls

    return pretend


def test_show_gives_sizes_as_the_input_names_them(tmp_path):
    shared_b = {"name": "batch", "inputs": {"a": tensor([2, 3, 5, 7], "u8"), "b": tensor([7, 9], "s8")}}
    k = tensor([], "int64", data={"kind": "constant", "value": -2})
    mask = {"name": "mask", "inputs": {"input": tensor([4, 5, 6], "f16"), "k": k}}
    result = tilewright("show", saved(tmp_path, suite(shared_b, mask)), "--json", "-")
    document = json.loads(result.stdout)
    assert (result.exit_code, document["format"], "device" in document) == (0, 1, False)
    keys = ("name", "op", "dtype", "batch", "m", "n", "k", "status")
    assert [[case[key] for key in keys] for case in document["cases"]] == [
        ["batch", "MatMulInteger", "uint8", 6, 5, 9, 7, "ok"],
        ["mask", "Trilu", "float16", 4, 5, 6, -2, "ok"],
    ]


def test_show_lists_problems_the_search_space_and_ignored_keys(tmp_path):
    path = saved(tmp_path, suite(gemm_case("[red]x[/]", prest="smoke"), tunableSpace={"TILE": [4, 8]}))
    text = " ".join(tilewright("show", path).stdout.split())
    for expected in ("[red]x[/] Gemm float32 2×4×3", "TILE: 4, 8", "'prest'", "did you mean 'preset'?"):
        assert expected in text


def test_options_reach_the_run(pretend_run, tmp_path):
    calls = pretend_run()
    options = "--case linear* --primary --backend cpu --device 1 --threads 3 --trials 5 --time-limit 2m"
    assert tilewright("tune", *options.split(), "--library", tmp_path / "lib").exit_code == 0
    assert calls == [("tune", ["linear-layer"], RunOptions("cpu", 1, 3, 5, 120.0, tmp_path / "lib"))]


@pytest.mark.parametrize(
    ("status", "exit_code"), [("ok", 0), ("skipped", 0), ("wrong", 1), ("failed", 1), ("unsupported", 1)]
)
def test_exit_status(pretend_run, status, exit_code):
    pretend_run(status)
    assert tilewright("check").exit_code == exit_code


def test_an_interrupted_run_still_prints_and_writes(pretend_run, tmp_path):
    pretend_run("skipped", interrupted=True)
    result = tilewright("tune", "--json", tmp_path / "result.json")
    assert result.exit_code == 130
    assert "5 ok, 1 skipped" in result.stdout
    assert json.loads((tmp_path / "result.json").read_text())["interrupted"]


@pytest.mark.parametrize("target", ["no-folder/result.json", ".", "suite.json", "lib"])
def test_a_bad_json_path_is_found_before_the_run(pretend_run, tmp_path, target):
    calls, path = pretend_run(), saved(tmp_path, suite(gemm_case()))
    result = tilewright("tune", path, "--library", tmp_path / "lib", "--json", tmp_path / target)
    assert (result.exit_code, calls) == (2, [])
    assert result.stderr.startswith("error: --json")
    assert json.loads(path.read_text()) == suite(gemm_case())


def test_bad_input_leaves_the_json_path_as_it_was(tmp_path):
    earlier = saved(tmp_path, "earlier results", "old.json")
    for target in (earlier, tmp_path / "new.json"):
        assert tilewright("tune", "no-such-suite", "--json", target).exit_code == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("old.json", "earlier results")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("show missing.json", "missing.json: no such file"),
        ("check --gemm 4x4", "three sizes"),
        ("bench --backend tpu", "unknown back end 'tpu'"),
        ("tune --backend cpu --device 7", "no device 7"),
        ("tune --trials 0", "trials must be"),
        ("tune --time-limit soon", "'soon' is not a duration"),
        ("devices --backend cpu --threads 0", "threads must be"),
        ("tune --no-such-option", "--no-such-option"),
    ],
)
def test_bad_usage_is_one_message_and_status_2(arguments, message):
    result = tilewright(*arguments.split(), "--json", "-")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "llvmlite", "onnx", "onnxruntime"}


def test_version():
    assert tilewright("--version").stdout.startswith("tilewright ")


@pytest.mark.parametrize(
    ("types", "names"),
    [
        ([], ["f32-2x3x4", "f32-5x6x7"]),
        (["f16"], ["f16-2x3x4", "f16-5x6x7"]),
        (["bf16", "f64"], ["bf16-2x3x4", "f64-5x6x7"]),
    ],
)
def test_every_gemm_is_a_case(types, names):
    typed = [word for dtype in types for word in ("--dtype", dtype)]
    shown = CliRunner().invoke(app, ["show", "--gemm", "2x3x4", "--gemm", "5x6x7", *typed, "--json", "-"])
    assert [case["name"] for case in json.loads(shown.stdout)["cases"]] == names


def test_types_that_do_not_pair_with_the_shapes_are_refused():
    shown = CliRunner().invoke(app, ["show", *["--gemm", "2x3x4"] * 3, "--dtype", "f16", "--dtype", "f32"])
    assert (shown.exit_code, "--dtype is given 2 times for 3 shapes" in shown.stderr) == (2, True)


def test_the_version_is_the_installed_one():
    assert CliRunner().invoke(app, ["--version"]).stdout.split() == ["tilewright", tw.__version__]
    assert tw.__version__ == metadata.version("tilewright")


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        *((name, "[INPUT]...") for name in ("show", "check", "tune", "bench", "export")),
        ("plan", "MODEL"),
        ("report", "RESULT.json"),
        ("compare", "OLD.json NEW.json"),
        ("library merge", "FILE..."),
        *((name, "") for name in ("devices", "library list", "library prune")),
        *((name, "COMMAND [ARGS]...") for name in ("", "library")),
    ],
)
def test_help_names_arguments_plainly(command, arguments):
    text = tilewright(*command.split(), "--help").stdout
    assert text.splitlines()[0].partition("[OPTIONS]")[2].strip() == arguments
    assert not re.search(r"<\w.*>|\[\[|[{}]", text)
    assert "--help" in text
