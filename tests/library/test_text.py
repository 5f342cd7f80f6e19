"""The text form of the library's winners."""

import json
import random
from dataclasses import replace

import pytest

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.kernel.candidate import Candidate
from tilewright.library.rows import DeviceModel
from tilewright.library.text import read_winners, winners_text
from tilewright.library.winners import Winner
from tilewright.problem.errors import InputError
from tilewright.problem.keys import problem_from_key, problem_key

HEADER = '{"tilewright":"winners","format":1}\n'
# Written by hand: a release must go on reading this.
LINE = (
    '{"problem":{"triangle":{"rows":8,"columns":4,"batch":[],'
    '"out":{"aligned":true,"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":4},'
    '"x":{"batch_strides":[],"column_stride":1,"dtype":"float32","row_stride":4}}},'
    '"kernel":"rows","config":{"order":"z","streams":true,"threads":2},"time_us":0.30000000000000004,'
    '"device":{"backend":"cpu","name":"Some\\u00ae CPU","architecture":"znver4",'
    '"units":2,"features":"avx2,fma"},'
    '"driver":"Linux","compiler":"LLVM 22","source_hash":"abc","recorded_at":"2030-01-31 23:59:59"}\n'
)


def problems(*suites, **selection):
    return list(dict.fromkeys(case.problem for case in load_cases(suites, Selection(**selection)).cases))


def winner_of(problem):
    (model,) = read_winners(HEADER + LINE, "text")
    return replace(model, key=problem_key(problem))


def test_version_1_is_read_and_written_back_unchanged():
    (winner,) = read_winners(HEADER + LINE, "text")
    assert winner == Winner(
        DeviceModel("cpu", "Some® CPU", "znver4", 2, "avx2,fma"),
        winner.key,
        Candidate.of("rows", {"streams": True, "threads": 2, "order": "z"}),
        0.1 + 0.2,
        "Linux",
        "LLVM 22",
        "abc",
        "2030-01-31 23:59:59",
    )
    problem = problem_from_key(winner.key)
    assert (problem.rows, problem.upper, problem.x.aligned, problem.out.aligned) == (8, False, False, True)
    assert winners_text([winner]) == HEADER + LINE


def test_every_problem_of_the_suites_comes_back():
    every = problems("gemm", "matmul-integer", "trilu") + problems("demo", packed=True, precision="tf32")
    winners = read_winners(winners_text(map(winner_of, every)), "text")
    assert {problem_from_key(winner.key) for winner in winners} == set(every)


def test_lines_are_sorted_by_size_and_a_new_winner_adds_one():
    winners = [winner_of(*problems(gemm=(f"{m}x8x8",))) for m in (2, 9, 10, 100)]
    before = winners_text(winners[:2] + winners[3:]).splitlines()
    random.Random(0).shuffle(winners)
    after = winners_text(winners).splitlines()
    assert [json.loads(line)["problem"]["product"]["m"] for line in after[1:]] == [2, 9, 10, 100]
    assert after[:3] + after[4:] == before


def test_a_problem_of_a_later_release_is_kept():
    text = HEADER + LINE.replace('"batch":[],', '"batch":[],"novel":3,')
    (winner,) = read_winners(text, "text")
    assert problem_from_key(winner.key) is None
    assert winners_text([winner]) == text


def test_joined_files_and_the_habits_of_editors_are_read():
    text = "\ufeff" + (HEADER + LINE + "\n" + HEADER + "  " + LINE).replace("\n", "\r\n").rstrip()
    assert read_winners(text, "text") == 2 * read_winners(HEADER + LINE, "text")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "text is empty"),
        (LINE, "line 1: this is neither a kernel library nor its text form"),
        ("{\n", "line 1: this is neither"),
        (HEADER.replace("1", "2"), "format 2, .* upgrade"),
        (HEADER + LINE[:90], "line 2: this is not one whole JSON object"),
        (HEADER + LINE + "<<<<<<< HEAD\n", "line 3: a merge conflict"),
        (HEADER + LINE.replace('"driver"', '"diver"'), '"driver" is missing'),
        (HEADER + LINE.replace('"units":2', '"units":true'), '"units" must be a whole number'),
        (HEADER + LINE.replace('"units":2', f'"units":{2**63}'), '"units" is too large'),
        (HEADER + LINE.replace("0.30000000000000004", "NaN"), '"time_us" cannot be nan'),
        (HEADER + LINE.replace('"threads":2', '"threads":[2]'), '"config" may hold only'),
        (HEADER + LINE.replace('{"triangle"', '{"other":1,"triangle"'), '"problem" must have one member'),
        (HEADER + LINE.replace("2030-01-31", "31/01/2030"), '"recorded_at" must be written as'),
        (HEADER + LINE.replace("u00ae", "ud800"), '"name" is not valid Unicode'),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read_winners(text, "text")
