"""`library list`, `merge` and `prune`."""

import json
import shutil
import sqlite3
import warnings
from contextlib import closing
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from planted_backend import gemm_case
from typer.testing import CliRunner

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.cli.app import app
from tilewright.dispatch.dispatcher import forget_choices
from tilewright.kernel.candidate import Candidate
from tilewright.kernel.trial import Timing, Trial
from tilewright.library.contents import library_trials, library_verdicts, library_winners
from tilewright.library.ledger import Ledger
from tilewright.library.prune import find_prunable, prune
from tilewright.library.standing import StandingCheck
from tilewright.library.store import Library
from tilewright.library.verdicts import Verdict, store_verdicts, stored_times

CPU, HERE = backend_named("cpu"), find_device("cpu", 0, 1)
ELSEWHERE = replace(HERE, name="Another processor")
SMALL, LARGE = gemm_case(m=8).problem, gemm_case(m=16).problem
ONE, TWO, THREE = (Candidate.of("retired", {"tile": tile}) for tile in (1, 2, 3))


def library_command(name, path, *arguments, status=0):
    arguments = ["library", name, "--library", path, *arguments]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def document(name, path, *arguments):
    return json.loads(library_command(name, path, *arguments, "--json", "-").stdout)


def store(path, candidate, *, problem=SMALL, device=HERE, source="abc", outcome="ok", wins=True, day=1):
    timing = Timing(10.0 + day, 0.5, 9) if outcome == "ok" else None
    with closing(Ledger(Library(path), device)) as ledger:
        ledger.record(problem, Trial(candidate, outcome, None, timing, 1e-7), source)
        if timing and wins:
            ledger.store_winner(problem, candidate, source, timing.median_us)
    with closing(sqlite3.connect(path)) as connection, connection:
        for table in ("trials", "winners"):
            backdated = f"UPDATE {table} SET recorded_at = ? WHERE recorded_at > '2002'"
            connection.execute(backdated, [f"2001-01-0{day} 00:00:00"])
    return path


def as_text(path):
    library_command("list", path, "-o", path.with_suffix(".jsonl"))
    return path.with_suffix(".jsonl")


def contents(path):
    return set(library_winners(Library(path))), sorted(map(repr, library_trials(Library(path)).values()))


def test_merging_a_library_copies_every_column_and_a_second_merge_adds_nothing(tmp_path):
    source = tmp_path / "source"
    store(source, ONE, wins=False)
    store(source, ONE)  # The same trial twice.
    store(source, TWO, outcome="wrong")
    store(source, TWO, device=ELSEWHERE, problem=LARGE)
    before = contents(source)
    assert document("merge", tmp_path / "new", source, source)["added"] == {"trials": 4, "winners": 2}
    assert document("merge", tmp_path / "new", source)["added"] == {"trials": 0, "winners": 0}
    assert document("merge", source, source)["added"] == {"trials": 0, "winners": 0}
    assert contents(tmp_path / "new") == contents(source) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_winners_come_back_from_the_text_form(tmp_path, encoding):
    source = store(store(tmp_path / "source", ONE), TWO, device=ELSEWHERE)
    text = as_text(source)
    written = text.read_text()
    assert library_command("list", source, "-o", "-").stdout == written
    text.write_text(written, encoding, newline="\r\n")
    library_command("merge", tmp_path / "new", text)
    assert as_text(tmp_path / "new").read_text() == written
    assert [Library(tmp_path / "new").winner(SMALL, device) for device in (HERE, ELSEWHERE)] == [ONE, TWO]


def test_the_latest_winner_stays_in_any_order_and_the_others_become_trials(tmp_path):
    texts = [as_text(store(tmp_path / f"day{d}", c, day=d)) for d, c in enumerate((ONE, TWO, THREE), 1)]
    for number, order in enumerate(permutations(texts)):
        target = tmp_path / f"target{number}"
        library_command("merge", target, order[0])
        gave_way = document("merge", target, *order[1:])["gave_way"]
        assert sorted(winner["config"]["tile"] for winner in gave_way) == [1, 2]
        assert Library(target).winner(SMALL, HERE) == THREE
        trials = Library(target).trials(SMALL, HERE)
        assert {trial.candidate: trial.timing.median_us for trial in trials} == {ONE: 11.0, TWO: 12.0}


@pytest.mark.parametrize(
    ("source", "day", "winner"), [("abc", 1, None), ("other", 3, None), ("mended since", 1, ONE)]
)
def test_a_kernel_that_was_found_wrong_does_not_win(tmp_path, source, day, winner):
    for order in (1, -1):
        won = store(tmp_path / f"won{order}", ONE, day=2)
        failed = store(tmp_path / f"failed{order}", ONE, outcome="wrong", source=source, day=day)
        target, other = (won, failed)[::order]
        assert ("is wrong" in library_command("merge", target, other).stdout) == (winner is None)
        assert Library(target).winner(SMALL, HERE) == winner


@pytest.mark.parametrize(
    ("written", "message"),
    [(None, "cannot be read"), (b"", "is empty"), (b"\x89PNG", "nor its text"), (b"a table", "list -o")],
)
def test_one_bad_source_stops_the_whole_merge(tmp_path, written, message):
    target, good, bad = (
        store(tmp_path / "target", ONE),
        store(tmp_path / "good", TWO, day=2),
        tmp_path / "bad",
    )
    if written is not None:
        bad.write_bytes(written)
    before = contents(target)
    assert message in library_command("merge", target, good, bad, status=2).stderr
    assert contents(target) == before


def test_list_does_not_overwrite_by_mistake(tmp_path):
    source, kept = store(tmp_path / "source", ONE), tmp_path / "kept.jsonl"
    kept.write_text("precious")
    assert "choose another path" in library_command("list", source, "-o", source, status=2).stderr
    assert (
        "no cuda winner" in library_command("list", source, "--backend", "cuda", "-o", kept, status=2).stderr
    )
    assert "no kernel library" in library_command("list", tmp_path / "typo", "-o", kept, status=2).stderr
    assert (kept.read_text(), Library(source).winner(SMALL, HERE)) == ("precious", ONE)


@pytest.fixture
def aged(tmp_path):
    """One winner and one trial in each state."""
    path = tmp_path / "aged"
    changes = [
        {},
        {"device": replace(HERE, driver="old")},
        {"device": replace(HERE, compiler="old")},
        {"source": "old"},
        {"candidate": ONE},
        {"device": ELSEWHERE},
    ]
    for m, change in enumerate(changes, 8):
        problem = gemm_case(m=m).problem
        default = CPU.ranked(problem, HERE)[0]
        today = {"candidate": default, "source": CPU.source_hash(problem, default, HERE)}
        store(path, problem=problem, **today | change)
    return path


def states(path):
    return {w["problem"]["product"]["m"]: w["state"] for w in document("list", path)["winners"]}


def test_list_says_which_winners_are_stale(aged):
    expected = ["current", "other driver", "other compiler", "other source", "illegal", "absent device"]
    assert states(aged) == dict(enumerate(expected, 8))
    (line,) = (line for line in library_command("list", aged).stdout.splitlines() if "12×8×8" in line)
    assert line.split() == ["12×8×8", "float32", "11.0", "µs", "2001-01-01", "illegal", "retired", "tile=1"]


def test_prune_says_what_it_removes_and_keeps_what_is_of_use(aged):
    before = contents(aged)
    planned = library_command("prune", aged, "--dry-run").stdout
    assert "would remove 1 winner and 4 trials, leaving 5 winners and 2 trials" in planned
    assert "retired tile=1" in planned
    assert contents(aged) == before

    removed = document("prune", aged)
    assert [(w["kernel"], w["why"]) for w in removed["winners"]] == [("retired", "illegal")]
    assert [t["why"] for t in removed["trials"]] == [
        "illegal",
        "other compiler",
        "other driver",
        "other source",
    ]
    assert set(states(aged)) == {8, 9, 10, 11, 13}
    assert [row.device.name for row in library_trials(Library(aged)).values()] == [HERE.name, ELSEWHERE.name]


@pytest.mark.parametrize(
    ("options", "winners", "trials"),
    [(["--absent-devices"], 4, 1), (["--all-trials"], 5, 0), (["--all-trials", "--backend", "cuda"], 6, 6)],
)
def test_prunes_options(aged, options, winners, trials):
    assert document("prune", aged, *options)["kept"] == {"winners": winners, "trials": trials}
    assert tuple(map(len, contents(aged))) == (winners, trials)


def test_prune_spares_what_a_run_stores_meanwhile(tmp_path):
    library = Library(store(tmp_path / "library", ONE))
    pruning = find_prunable(
        library, StandingCheck(backend_named), backend=None, all_trials=True, absent_devices=False
    )
    store(library.path, TWO, day=2)
    prune(library, pruning)
    assert library.winner(SMALL, HERE) == TWO
    assert [trial.candidate for trial in library.trials(SMALL, HERE)] == [TWO]


NONSENSE = ("text", "", -1, 1e999, b"\xff", "[]", '{"product": 3}', '{"threads": "many"}')


def edited(text, old, new):
    return f"replace({text}, '{old}', '{new}')"


@pytest.mark.parametrize("table", ["problems", "devices", "winners", "trials"])
@pytest.mark.slow
def test_a_malformed_row_gives_a_message_and_calls_still_run(tmp_path, monkeypatch, table):
    case = gemm_case(m=8)
    sound = store(tmp_path / "sound", CPU.ranked(SMALL, HERE)[0], device=find_device("cpu"))
    with closing(sqlite3.connect(sound)) as connection:
        columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})") if row[1] != "id"]
    edits = [(column, "?", [value]) for column in columns for value in NONSENSE]
    inside = {
        "key": [('"m":8', '"m":"8"'), ('"m":8', '"m":-8'), ('"batch":[]', '"batch":[2]'), ('"full"', "[]")],
        "config": [('"threads":1', '"threads":"1"'), ('"threads":1', '"threads":0')],
    }
    edits += [(name, edited(name, *pair), []) for name in inside if name in columns for pair in inside[name]]
    a, b = (np.arange(64, dtype="float32").reshape(layout.shape) for layout in case.signature.inputs.values())
    statuses = set()
    for number, (column, expression, values) in enumerate(edits):
        path = shutil.copy(sound, tmp_path / str(number))
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(f"UPDATE {table} SET {column} = {expression}", values)
        commands = (["list"], ["list", "-o", "-"], ["prune", "--dry-run"])
        merging = ["merge", path, "--library", tmp_path / f"{number}.merged"]
        for arguments in (*([*command, "--library", path] for command in commands), merging):
            result = CliRunner().invoke(app, ["library", *map(str, arguments)], catch_exceptions=False)
            statuses.add(result.exit_code)
        monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(path))
        forget_choices()
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            assert np.array_equal(tw.gemm(a, b), a @ b)
            assert np.array_equal(tw.gemm(a[:7], b), a[:7] @ b)
    assert statuses == {0, 2}


def with_verdict(path, *, device=HERE, setting="{}", day=1):
    verdict = Verdict.unfinished(device, LARGE, setting, "abc")
    times, moment = json.dumps({"ours": [day]}), f"2001-01-0{day} 00:00:00"
    store_verdicts(Library(path), [replace(verdict, times=times, recorded_at=moment)])
    return path


def test_of_two_verdicts_the_later_stays(tmp_path):
    early, late = with_verdict(tmp_path / "early"), with_verdict(tmp_path / "late", day=2)
    with_verdict(early, setting='{"threads": 3}')
    for name, sources in (("one", (early, late)), ("other", (late, early))):
        for source in sources:
            library_command("merge", tmp_path / name, source)
        kept = {(x.setting, x.times) for x in library_verdicts(Library(tmp_path / name))}
        assert kept == {("{}", '{"ours": [2]}'), ('{"threads": 3}', '{"ours": [1]}')}
    assert [document("merge", tmp_path / "new", early)["verdicts"] for _ in range(2)] == [2, 0]


@pytest.mark.parametrize(
    ("options", "gone"),
    [((), 1), (("--absent-devices",), 2), (("--all-trials",), 3), (("--backend", "cuda"), 0)],
)
def test_prune_removes_stale_verdicts_and_keeps_the_rest_whole(tmp_path, options, gone):
    path = with_verdict(with_verdict(tmp_path / "library"), device=ELSEWHERE)
    with_verdict(path, device=replace(HERE, compiler="older"), setting='{"threads": 3}')
    assert document("prune", path, *options)["verdicts"] == gone
    assert len(library_verdicts(Library(path))) == 3 - gone


def test_a_library_from_before_verdicts_is_read_as_it_is_and_upgraded_whole(tmp_path):
    old = store(tmp_path / "old", ONE)
    with closing(sqlite3.connect(old)) as connection:
        connection.executescript("DROP TABLE verdicts; PRAGMA user_version = 1")
    before, asked = contents(old), Verdict.unfinished(HERE, LARGE, "{}", "abc")
    assert stored_times(Library(old), asked, ["ours"], 1) is None
    assert document("merge", tmp_path / "new", old)["added"] == {"trials": 1, "winners": 1}
    assert contents(with_verdict(old)) == before
    assert stored_times(Library(old), asked, ["ours"], 1) == {"ours": [1]}
