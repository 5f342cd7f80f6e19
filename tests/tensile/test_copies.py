"""Configs as they come from a web page."""

import pytest
import yaml

from tilewright import InputError
from tilewright.formats.tensile.document import parse_config

CLEAN = """\
GlobalParameters:
  KernelTime: True  # a: [comment
  Mispelled: 1
  ClientArgs: "--stride_b 0"
BenchmarkProblems:
  -
    - # ProblemType
      OperationType: GEMM
      DataType: s
      Novel: 1
    - BenchmarkCommonParameters:
        - ProblemSizes:
          - Exact: [4, 4, 4]
        - EdgeType: ["ShiftPtr"]
      ForkParameters:
        - ThreadTile:
          - [4, 4]
          - [7, 8]
        - Groups:
          - - WorkGroup: [8, 8, 1]
              DepthU: 8
            - DepthU: 16
          -
            - GlobalSplitU: 2
        - VectorWidth: [1,
            2]
        - DepthU:
          - 16
      JoinParameters:
        - MacroTile
    -
      BenchmarkFinalParameters:
        - ProblemSizes:
          - Range: [[8], 0, [4, 8]]
          - Exact:
              sizes: [1, 2, 3]
  - - {OperationType: GEMM, DataType: h}
    - ForkParameters:
LibraryLogic:
  DeviceNames:
    - Device 0
"""
LINES = CLEAN.splitlines()
FLAT = "\n".join(line.strip() for line in LINES)

COPIES = {
    "flat": FLAT,
    "flat, in a table on a page": "Some page\nBuild (push): done\n69 lines\n"
    + FLAT.replace("\n", "\n|\n|\n"),
    "fenced": f"Here it is:\n```yaml\n{CLEAN}```\nGood luck",
    "numbered": "\n".join(f"{number:3}  {line}" for number, line in enumerate(LINES, 1)),
    "in cells": "\n".join(f"| {line} |" for line in LINES),
    "typographic": CLEAN.replace("  ", "\u00a0 ").replace('"Sh', "\u201cSh").replace('tr"', "tr\u201d"),
    "with a footer": CLEAN + "Terms of use\nPrivacy\n",
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_reads_as_its_clean_twin_and_says_so(copy):
    document, (notice,) = parse_config(COPIES[copy])
    assert document == yaml.safe_load(CLEAN)
    assert notice.startswith("repaired text")


@pytest.mark.parametrize("flow_style", [False, None, True])
def test_a_clean_file_needs_no_repair(flow_style):
    document = yaml.safe_load(CLEAN)
    assert parse_config(yaml.safe_dump(document, default_flow_style=flow_style)) == (document, [])


@pytest.mark.parametrize(
    "text",
    [
        "ProblemType: {DataType: s}\nForkParameters:\n- DepthU: [8]\nAuthor: nobody\n",
        "ForkParameters: &params\n  - DepthU: [8]\nBenchmarkCommonParameters: *params\n",
    ],
)
def test_what_only_looks_damaged_is_left_alone(text):
    assert parse_config(text) == (yaml.safe_load(text), [])


@pytest.mark.parametrize(
    ("after", "line", "doubt"),
    [
        ("Mispelled: 1", "Extras:", "a section of its own, or belong to the one above"),
        ("- MacroTile", "ForkParameters:", "start a new group, or repeat a step"),
        ("- MacroTile", "Extras: 1", "a step of this group, or a section of its own"),
        ("- GlobalSplitU: 2", "- Novel: [1, 2]", "an entry of Groups, or a parameter after them"),
        ("- Exact: [4, 4, 4]", "- Exakt: [1, 2, 3]", "a size, or a parameter"),
    ],
)
def test_lost_indentation_is_never_guessed(after, line, doubt):
    number = FLAT.split("\n").index(after) + 2
    with pytest.raises(InputError, match=f"line {number} .* is ambiguous .*{doubt}"):
        parse_config(FLAT.replace(after, f"{after}\n{line}"))


def test_real_files_survive_the_loss_of_their_indentation(shared):
    inputs = shared / "inputs"
    received = parse_config((inputs / "as-received/resnet50.tensile.txt").read_text(encoding="utf-8"))[0]
    assert received == yaml.safe_load((inputs / "clean/resnet50.tensile.yaml").read_text(encoding="utf-8"))
    for path in (inputs / "public/tensile").glob("*.yaml"):
        text = path.read_text(encoding="utf-8")
        document, notices = parse_config(text)
        assert notices == []
        assert parse_config("\n".join(line.strip() for line in text.split("\n")))[0] == document, path.name
