"""An export with quantised operands: its example passes, and sees weights that are read in another way."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from chromium import browser_page, served
from export.exported import LARGE_GPU, export_kernels

from tilewright.backends import find_device
from tilewright.formats.shorthand import grouped, quantised, scaled_float8
from tilewright.problem.case import Case
from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature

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


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def scaled(name, op, a, b, **parts):
    return Case(name, Signature(op, a, b, **parts))


SCALED = [
    scaled(
        *("layer", "Gemm", dense("u8", 2, 5, 70), dense("s8", 70, 21)),
        **{"a_zero": dense("u8"), "b_zero": dense("s8", 21), "bias": dense("f32", 21)},
        **{"scale_a": dense("f32", 2, 5, 1), "scale_b": dense("f32", 21)},
        **{"extended": True, "packed": True, "out_dtype": dtype_named("f32")},
    ),
    scaled(
        *("overflowing", "Gemm", dense("u8", 3, 3000), dense("u8", 3000, 9)),
        **{"scale_a": dense("f16", 3, 1), "scale_b": dense("f16", 1, 9)},
        **{"extended": True, "out_dtype": dtype_named("f16")},
    ),
    scaled(
        *("weights", "MatMul", dense("f32", 4, 50), dense("s8", 50, 11)),
        **{"b_zero": dense("s8", 1, 11), "b_scale": dense("f32", 1, 11)},
    ),
    scaled(
        *("vectors", "Gemm", dense("f32", 6, 20), dense("f32", 20, 7)),
        **{"bias": dense("f32", 6, 7), "scale_c": dense("f32"), "bias_vector": dense("f32", 7)},
        **{"scale_vector": dense("f32", 6, 1), "scale_out": dense("f32"), "residual": dense("f32", 6, 7)},
        **{"extended": True, "activation": "gelu"},
    ),
]


FLOAT8 = [scaled_float8("e4m3", 5, 20, 70), scaled_float8("e5m2", 3, 40, 70, 32)]
FLOAT8 += [grouped(scaled_float8("e4m3", 23, 20, 70), 5)]


def assert_verdicts(right, faulty, cases=SCALED + FLOAT8):
    """The faulty example leaves out each factor that is a scale."""
    assert (right.count("right"), faulty.count("WRONG")) == (len(cases), len(cases)), (right, faulty)


def without_scales(path, factor):
    path.with_stem("faulty").write_text(re.sub(factor, "", path.read_text()))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_scales_in_c(tmp_path):
    export_kernels(SCALED + FLOAT8, find_device("cpu"), tmp_path)
    without_scales(tmp_path / "example.c", r" \* AT\(p->\w*scale\w*, at\.\w+\)")
    command = "cc -std=c99 -Wall -Wextra -pedantic -Werror {0}.c tuned.o -pthread -o {0} && ./{0}"
    assert_verdicts(*(output_of(command.format(name), tmp_path) for name in ("example", "faulty")))


@pytest.mark.slow
def test_scales_in_python(tmp_path):
    pytest.importorskip("triton")
    export_kernels(SCALED + FLOAT8, find_device("cuda"), tmp_path)
    without_scales(tmp_path / "example.py", r" \* \w*scale\w*|assert not wrong")
    assert_verdicts(*(output_of(f'"{sys.executable}" {name}.py', tmp_path) for name in ("example", "faulty")))


@pytest.mark.slow
def test_scales_in_a_browser(tmp_path):
    export_kernels(SCALED, LARGE_GPU, tmp_path)
    without_scales(tmp_path / "example.html", r' \* of\("\w*scale\w*"\)')
    logs = []
    with browser_page() as (page, errors), served(tmp_path) as address:
        for name in ("example", "faulty"):
            page.goto(f"{address}/{name}.html")
            logs.append(page.locator("#log", has_text=re.compile("done|failed")).inner_text())
    assert errors == []
    assert_verdicts(*logs, SCALED)
