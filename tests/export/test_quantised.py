"""An export of MatMulNBits: its example passes, and sees weights that are read in another way."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from chromium import browser_page, served
from export.exported import LARGE_GPU, export_kernels

from tilewright.backends import find_device
from tilewright.formats.shorthand import quantised

ROUNDING = quantised("f32", 9, 20, 300, 4, 64)
CASES = [
    quantised("f32", 3, 21, 90, bias=True),
    pytest.param(quantised("f16", 1, 40, 200, 8, 16, "absent"), marks=pytest.mark.thorough),
    pytest.param(quantised("bf16", 20, 7, 70, 2, 32, "float"), marks=pytest.mark.thorough),
    pytest.param(
        replace(ROUNDING, signature=replace(ROUNDING.signature, precision="int8")), marks=pytest.mark.thorough
    ),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def output_of(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def with_fault(path, right, wrong):
    text = path.read_text()
    assert right in text
    path.with_stem("faulty").write_text(text.replace(right, wrong))


@each_case
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_in_c(case, tmp_path):
    export_kernels([case], find_device("cpu"), tmp_path)
    with_fault(tmp_path / "example.c", "field(&p->b, at.b, k,", "field(&p->b, at.b, k ^ 1,")
    assert "tuned_select_matmul_nbits(" in (tmp_path / "example.c").read_text()
    for name, verdict in (("example", ": right"), ("faulty", ": WRONG")):
        command = (
            f"cc -std=c99 -Wall -Wextra -pedantic -Werror {name}.c tuned.o -pthread -o {name} && ./{name}"
        )
        assert verdict in output_of(command, tmp_path)


@each_case
@pytest.mark.slow
def test_in_python(case, tmp_path):
    pytest.importorskip("triton")
    export_kernels([case], find_device("cuda"), tmp_path)
    with_fault(tmp_path / "example.py", "(fields(b) - zeros)", "(fields(b).flip(-1) - zeros)")
    for name, verdict in (("example", ", right"), ("faulty", ", WRONG")):
        assert verdict in output_of(f'"{sys.executable}" {name}.py', tmp_path)


@each_case
@pytest.mark.slow
def test_in_a_browser(case, tmp_path):
    export_kernels([case], LARGE_GPU, tmp_path)
    with_fault(tmp_path / "example.html", 'field("b", at.b, step,', 'field("b", at.b, step ^ 1,')
    with browser_page() as (page, errors), served(tmp_path) as address:
        for name, verdict in (("example", ", right"), ("faulty", ", WRONG")):
            page.goto(f"{address}/{name}.html")
            assert verdict in page.locator("#log", has_text=re.compile("done|failed")).inner_text()
    assert errors == []
