"""What holds for every input format alike."""

import json

import pytest
from bench_files import gemm_case, load, saved, suite, tensor
from hypothesis import given, settings
from hypothesis import strategies as st

from tilewright.formats.loading import load_cases
from tilewright.formats.selection import Selection
from tilewright.problem.errors import InputError

HALVES = {"a": tensor([2, 3], "float16"), "b": tensor([3, 4], "float16")}
TILING = {"work_group_tile_sizes": [32, 32, 16], "work_group_sizes": [64, 2, 1]}
CLEAN = {
    "bench": json.dumps(suite(gemm_case(inputs=HALVES)), indent=2),
    "shark": json.dumps({"identifier": "matmul", "m": 64, "n": 96, "k": 32, "options": [TILING]}, indent=2),
    "tensile": """\
BenchmarkProblems:
  -
    - OperationType: GEMM
      DataType: h
    - ForkParameters:
        - ThreadTile: [[4, 4], [8, 8]]
      BenchmarkFinalParameters:
        - ProblemSizes:
          - Exact: [64, 96, 32]
""",
}
CHANGES = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "a comment": lambda text: f"# About this file\n{text}",
    "a fence": lambda text: f"Try this:\n\n```\n{text}\n```\n",
    "a trailing comma": lambda text: text.replace("\n  ]", ",\n  ]").replace("32]", "32,]"),
}


def problems(loaded):
    assert loaded.cases
    return [(case.name, case.signature, case.asked) for case in loaded.cases], loaded.spaces


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("format", CLEAN)
def test_a_file_as_it_is_saved_gives_the_clean_problems(tmp_path, format, change):
    changed = saved(tmp_path, CHANGES[change](CLEAN[format]), "input.docx")
    assert problems(load_cases([changed], Selection())) == problems(load(tmp_path, CLEAN[format]))


@pytest.mark.parametrize("spelling", ["f16", "FP16", "half", "Float16"])
def test_type_spellings(tmp_path, spelling):
    every = [
        load(tmp_path, CLEAN["bench"].replace("float16", spelling)),
        load(tmp_path, CLEAN["tensile"].replace(": h", f": {spelling}")),
        load(tmp_path, CLEAN["shark"], dtypes=(spelling,)),
    ]
    assert [loaded.cases[0].signature.a.dtype.name for loaded in every] == ["float16"] * 3


def test_a_duplicate_key_is_reported(tmp_path):
    with pytest.raises(InputError, match="m: the key appears twice"):
        load(tmp_path, CLEAN["shark"].replace('"m"', '"m": 1, "m"'))
    notices = load(tmp_path, CLEAN["tensile"].replace("DataType", "DataType: s\n      DataType")).notices
    assert any("duplicate key 'DataType'" in notice for notice in notices)


_SCRAPS = st.sampled_from([*'[]{}:,-"#|\n 0', "-1", "1e99", "null", "true", ".nan", "&a ", "*a", "[]", "{}"])


@pytest.mark.parametrize("format", ["shark", "tensile"])
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(start=st.integers(0, 220), length=st.integers(0, 12), scraps=st.lists(_SCRAPS, max_size=3))
def test_damaged_text_gives_cases_or_an_input_error(tmp_path_factory, format, start, length, scraps):
    folder, text = tmp_path_factory.getbasetemp(), CLEAN[format]
    try:
        loaded = load(folder, text[:start] + "".join(scraps) + text[start + length :])
        outcome = next((case.source for case in (*loaded.cases, *loaded.refused)), None) or loaded.notices[0]
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(str(folder / "suite.json"))
