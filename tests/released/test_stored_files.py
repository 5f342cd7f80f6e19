"""What a release stored opens whole, and still gives its winners."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tilewright.backends import backend_named
from tilewright.cli.app import app
from tilewright.dispatch.choice import explained_choice
from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.kernel.candidate import Candidate
from tilewright.library.contents import library_winners
from tilewright.library.rows import DeviceModel
from tilewright.library.store import Library
from tilewright.problem.keys import problem_from_key, problem_key
from tilewright.report.saved import read_result

OWN = Path(__file__).with_name("e64f138")


@pytest.fixture(params=["own", "shared"])
def stored(request, tmp_path):
    source = OWN if request.param == "own" else request.getfixturevalue("shared") / "released" / OWN.name
    for path in source.iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    return tmp_path


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def lines_of(path):
    return list(map(json.loads, path.read_text().splitlines()))


def trials_in(path):
    query = (
        "SELECT key, family, config, outcome, median_us FROM trials JOIN problems ON problems.id = problem"
    )
    with closing(sqlite3.connect(path)) as connection:
        return sorted(connection.execute(query), key=repr)


@pytest.mark.parametrize("name", ["library.sqlite", "winners.jsonl"])
def test_every_winner_is_listed_and_merged(stored, name):
    command("library", "merge", stored / name, "--library", stored / "new.sqlite")
    for library in ("library.sqlite", "new.sqlite"):
        command("library", "list", "--library", stored / library, "-o", stored / "again.jsonl")
        assert lines_of(stored / "again.jsonl") == lines_of(stored / "winners.jsonl")


def test_every_trial_survives_a_merge_and_a_further_run(stored):
    before = trials_in(stored / "library.sqlite")
    command("library", "merge", stored / "library.sqlite", "--library", stored / "new.sqlite")
    assert trials_in(stored / "new.sqlite") == before
    command("tune", "--gemm=3x5x7", "--backend=cpu", "--trials=1", "--library", stored / "library.sqlite")
    assert set() < set(before) < set(trials_in(stored / "library.sqlite"))


def test_dispatch_gives_each_winner_to_its_problem_and_builds_it(stored):
    library = Library(stored / "library.sqlite")
    results = (OWN / "result-webgpu.json", stored / "result.json")
    devices = {x.backend: x for x in (read_result(path).device for path in results)}
    winners = library_winners(library)
    assert len(winners) == len(lines_of(stored / "winners.jsonl")) - 1
    for winner in winners:
        if DeviceModel.of(device := devices[winner.device.backend]) != winner.device:
            model = asdict(winner.device) | {"features": tuple(winner.device.features.split(","))}
            device = replace(device, **model)
        problem, backend = problem_from_key(winner.key), backend_named(device.backend)
        assert problem_key(problem) == winner.key
        assert explained_choice(backend, problem, device, library).candidate == winner.candidate
        assert backend.source(problem, winner.candidate, device)


@pytest.mark.parametrize("name", ["calls.jsonl", "plan.json"])
def test_calls_and_plans_still_name_the_problems_that_were_tuned(stored, name):
    cases = load_cases([stored / name], Selection()).cases
    calls = (
        lines_of(stored / name) if name == "calls.jsonl" else json.loads((stored / name).read_text())["cases"]
    )
    assert len(cases) == len({json.dumps(call["call"]) for call in calls})
    tuned = {winner.key for winner in library_winners(Library(stored / "library.sqlite"))}
    assert {problem_key(case.problem) for case in cases} <= tuned


def test_a_plan_asks_for_its_own_kernels(stored):
    saved = {case["name"]: case for case in json.loads((stored / "plan.json").read_text())["cases"]}
    for case in load_cases([stored / "plan.json"], Selection()).cases:
        asked = Candidate.of(case.asked.family, dict(case.asked.settings))
        assert asked == Candidate.of(saved[case.name]["kernel"], saved[case.name]["config"])


def test_a_result_is_reported_and_compared(stored):
    result = stored / "result.json"
    cases = json.loads(result.read_text())["cases"]
    command("report", result, "-o", stored / "report.csv")
    with (stored / "report.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["name"], row["kernel"], float(row["time_us"])) for row in csv.DictReader(file)]
    assert rows == [
        (case["name"], case["kernel"], pytest.approx(case["time_us"], rel=1e-3)) for case in cases
    ]
    command("report", result, "-o", stored / "report.html")
    assert "damaged" not in (stored / "report.html").read_text()
    assert json.loads(command("compare", result, result, "--json", "-"))["regressions"] == 0
