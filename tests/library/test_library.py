"""The kernel library's key, its stored format, and what it does when the file is not as it should be."""

import os
import pickle
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from tilewright.kernel.candidate import Candidate
from tilewright.kernel.device import Device
from tilewright.kernel.trial import Timing, Trial
from tilewright.library import schema
from tilewright.library.ledger import Ledger
from tilewright.library.store import Library
from tilewright.problem.dtypes import FLOAT16, FLOAT32
from tilewright.problem.errors import LibraryError
from tilewright.problem.lowering import lower
from tilewright.problem.signature import Layout, Signature


def product(dtype=FLOAT32, **more):
    return lower(Signature("Gemm", Layout.dense(dtype, (2, 3)), Layout.dense(dtype, (3, 4)), **more)).problem


PROBLEM = product()
DEVICE = Device("cpu", 0, "Some CPU", "znver4", "driver 1", "compiler 1", 2, 2**30, features=("fma", "avx2"))
TILED = Candidate.of("tiled", {"rows": 6, "pack": True, "order": "rows"})
GEMV = Candidate.of("gemv", {})
GOOD = Trial(TILED, "ok", None, Timing(12.5, 0.5, 9), 1e-7)


@pytest.fixture
def library(tmp_path):
    """A version-1 library, built without the code under test."""
    path = tmp_path / "an odd #name?" / "library.sqlite"
    path.parent.mkdir()
    execute(path, Path(__file__).with_name("version_1.sql").read_text())
    return Library(path)


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def trials(library, device=DEVICE, source_hash="abc"):
    with closing(Ledger(library, device)) as ledger:
        return ledger.trials(PROBLEM, lambda _: source_hash)


def assert_refused_untouched(library, message):
    before = library.path.read_bytes()
    with pytest.raises(LibraryError, match=message):
        library.winner(PROBLEM, DEVICE)
    with pytest.raises(LibraryError, match=message):
        Ledger(library, DEVICE)
    assert library.path.read_bytes() == before


def test_a_version_1_library_opens(library):
    triangle = lower(Signature("Trilu", Layout.dense(FLOAT32, (2, 3)))).problem
    assert (library.winner(PROBLEM, DEVICE), library.winner(triangle, DEVICE)) == (TILED, GEMV)
    assert trials(library) == {TILED: GOOD, GEMV: Trial(GEMV, "hung", "no answer")}


def test_an_upgrade_keeps_the_rows_and_a_failed_one_changes_nothing(library, monkeypatch):
    released, step = schema.MIGRATIONS, "ALTER TABLE trials ADD COLUMN note TEXT"
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, (step, "not SQL")))
    with pytest.raises(LibraryError):
        trials(library)
    monkeypatch.setattr(schema, "MIGRATIONS", (*released, (step,)))
    for _ in range(2):  # The second opening must not take the step again.
        assert trials(library)[TILED] == GOOD


def test_reading_creates_nothing(tmp_path, library):
    assert Library(tmp_path / "absent" / "library.sqlite").winner(PROBLEM, DEVICE) is None
    assert library.winner(PROBLEM, DEVICE) == TILED
    assert set(tmp_path.rglob("*")) == {library.path.parent, library.path}


def test_an_empty_file_is_an_empty_library(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(tmp_path / "named"))
    (tmp_path / "named").touch()
    assert Library(None).winner(PROBLEM, DEVICE) is None
    assert trials(Library(None)) == {}
    assert (tmp_path / "named").stat().st_size > 0


def test_the_key_tells_problems_and_devices_apart(library):
    for problem in (product(FLOAT16), product(bias=Layout.dense(FLOAT32, (4,))), product(precision="tf32")):
        assert library.winner(problem, DEVICE) is None
    for change in ({"name": "Other"}, {"architecture": "znver5"}, {"units": 4}, {"features": ("avx2",)}):
        assert library.winner(PROBLEM, replace(DEVICE, **change)) is None
    assert library.winner(PROBLEM, replace(DEVICE, index=1)) == TILED


def test_stale_trials_are_left_out_and_the_winner_is_kept(library):
    assert trials(library, source_hash="new") == {}
    for device in (replace(DEVICE, driver="driver 2"), replace(DEVICE, compiler="compiler 2")):
        assert trials(library, device) == {}
        assert library.winner(PROBLEM, device) == TILED


def test_a_wrong_result_outweighs_any_time_and_a_passing_error_does_not(library):
    with closing(Ledger(library, DEVICE)) as ledger:
        ledger.record(PROBLEM, Trial(TILED, "failed", "out of memory"), "abc")
        assert (trials(library)[TILED], library.winner(PROBLEM, DEVICE)) == (GOOD, TILED)
        ledger.record(PROBLEM, Trial(TILED, "wrong", "mismatch"), "abc")
        ledger.record(PROBLEM, GOOD, "abc")
        assert (trials(library)[TILED].outcome, library.winner(PROBLEM, DEVICE)) == ("wrong", None)


def test_many_writers_and_readers_can_start_on_one_new_file(tmp_path):
    library = Library(tmp_path / "new" / "library.sqlite")

    def write(writer):
        library.winner(PROBLEM, DEVICE)
        with closing(Ledger(library, DEVICE)) as ledger:
            for rows in range(20):
                ledger.record(PROBLEM, replace(GOOD, candidate=Candidate.of(writer, {"rows": rows})), "abc")
            ledger.store_winner(PROBLEM, TILED, "abc", 12.5)
        return library.winner(PROBLEM, DEVICE)

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(write, "abcdef")) == [TILED] * 6
    assert len(trials(library)) == 120


def test_a_newer_library_is_refused(library):
    execute(library.path, "PRAGMA user_version = 99")
    assert_refused_untouched(library, "has version 99.*upgrade Tilewright")


def test_another_programs_database_is_refused(tmp_path):
    execute(tmp_path / "notes.db", "CREATE TABLE notes (text)")
    assert_refused_untouched(Library(tmp_path / "notes.db"), "not a kernel library")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"some text, and no database\n" * 10,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["text", "truncated", "overwritten"],
)
def test_a_damaged_library_is_refused(library, damage):
    library.path.write_bytes(damage(library.path.read_bytes()))
    assert_refused_untouched(library, "is damaged")


def test_a_damaged_row_is_reported(library):
    execute(library.path, "UPDATE winners SET config = '[1'")
    with pytest.raises(LibraryError, match="is damaged"):
        library.winner(PROBLEM, DEVICE)


def test_a_path_that_cannot_be_a_library_is_refused(library):
    with pytest.raises(LibraryError, match="is a folder"):
        Ledger(Library(library.path.parent), DEVICE)
    with pytest.raises(LibraryError, match="cannot be opened"):
        Ledger(Library(library.path / "inside"), DEVICE)


def test_a_read_only_folder_is_read_but_not_written(library, monkeypatch):
    library.path.parent.chmod(0o555)
    if os.geteuid() == 0:  # Root may write anywhere, so it gets the answer that a user would.
        monkeypatch.setattr(os, "access", lambda path, mode: bool(Path(path).stat().st_mode & 0o200))
    try:
        assert library.winner(PROBLEM, DEVICE) == TILED
        with pytest.raises(LibraryError, match="read-only"):
            Ledger(library, DEVICE)
    finally:
        library.path.parent.chmod(0o755)


FILL_THE_DISK = """
import pickle, resource, sys
from tilewright.library.ledger import Ledger
from tilewright.problem.errors import LibraryError
library, device, problem, trial = pickle.load(sys.stdin.buffer)
ledger = Ledger(library, device)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for stored in range(1000):
    try:
        ledger.record(problem, trial, str(stored))
    except LibraryError as error:
        sys.exit(f"{stored} {error}")
"""


def test_a_full_disk_is_reported_and_keeps_what_was_stored(library):
    payload = pickle.dumps((library, DEVICE, PROBLEM, GOOD))
    run = subprocess.run([sys.executable, "-c", FILL_THE_DISK], input=payload, capture_output=True)
    stored, message = run.stderr.decode().split(maxsplit=1)
    assert "full; what it holds is kept" in message
    assert trials(library, source_hash=str(int(stored) - 1)) == {TILED: GOOD}
    assert trials(library, source_hash=stored) == {}
    assert library.winner(PROBLEM, DEVICE) == TILED
