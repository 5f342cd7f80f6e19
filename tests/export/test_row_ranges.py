"""Exports that take their count of rows at run time."""

import ctypes
import errno
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from chromium import browser_page, served
from cuda_devices import H100
from export.exported import LARGE_GPU, export_kernels, imported
from typer.testing import CliRunner

import tilewright as tw
from tilewright.backends import backend_named, find_device
from tilewright.cli.app import app
from tilewright.formats.gemm_option import cases_from_sizes
from tilewright.formats.shorthand import gemm

N, K = 37, 50
RANDOM = np.random.default_rng(0)
A, B = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((70, K), (K, N)))
NEEDS_CC = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def ranged(first, last, n=N, k=K):
    return cases_from_sizes(f"{first}..{last}x{n}x{k}", "f32", None, None)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def linked(folder):
    subprocess.run("cc -shared tuned.o -pthread -o tuned.so", shell=True, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "tuned.so"))


def through_c(function, rows, a, b, n=N):
    """The status, and the result with one row more than the call may write."""
    out = np.full((max(rows, 0) + 1, n), np.nan, np.float32)
    b = b if isinstance(b, ctypes.c_void_p) else b.ctypes
    scalars = ctypes.c_double(2), ctypes.c_double(1)
    return function(ctypes.c_int64(rows), a.ctypes, b, None, out.ctypes, *scalars), out


def assert_serves(function, counts, a, b, given=None):
    for rows in counts:
        status, out = through_c(function, rows, a, given or b, b.shape[1])
        assert status == 0
        np.testing.assert_allclose(
            out[:-1], 2 * a[:rows].astype(np.float64) @ b, atol=1e-3, err_msg=str(rows)
        )
        assert np.isnan(out[-1]).all()


def test_a_range_is_a_few_cases():
    shown = json.loads(command("show", "--gemm", "3..20x8x8", "--json", "-").stdout)["cases"]
    assert [(case["name"], case["m"]) for case in shown] == [
        (f"f32-3..20x8x8-at-{m}", m) for m in (4, 8, 16, 20)
    ]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("0..4x8x8", "at least 1"),
        ("9..4x8x8", "upwards"),
        ("1..100000x8x8", "at most 65536"),
        ("4x1..8x8", "only M can be a range"),
        ("1..4x1..8x8", "only M can be a range"),
    ],
)
def test_a_bad_range_is_refused(sizes, message):
    result = command("show", "--gemm", sizes)
    assert (result.exit_code, message in result.stderr) == (2, True)


@NEEDS_CC
def test_c_serves_each_count_with_the_tuned_kernels_and_refuses_others(tmp_path):
    options = "--gemm", f"3..40x{N}x{K}", "--backend", "cpu", "--packed"
    assert command("tune", *options, "--trials", 1).exit_code == 0
    result = command("export", *options, "-o", tmp_path)
    assert (result.exit_code, result.stderr) == (0, "")
    library, packed, name = linked(tmp_path), ctypes.c_void_p(), f"f32_3_40x{N}x{K}"
    assert library[f"tuned_pack_{name}"](B.ctypes, ctypes.byref(packed)) == 0
    assert_serves(library[f"tuned_packed_run_{name}"], range(3, 41), A, B, packed)
    for rows in (-1, 0, 2, 41):
        status, out = through_c(library[f"tuned_run_{name}"], rows, A, B)
        assert (status, np.isnan(out).all()) == (errno.ERANGE, True)
    example = "cc -Wall -Werror example.c tuned.o -pthread -o example && ./example"
    assert (
        b"right" in subprocess.run(example, shell=True, cwd=tmp_path, check=True, capture_output=True).stdout
    )


@NEEDS_CC
@pytest.mark.parametrize(
    "wanted", [{"swap": True}, {"slices": 3, "swap": False}, {"threads": 3, "slices": 1}]
)
def test_c_shrinks_every_kind_of_blocking(tmp_path, wanted):
    device, cases = replace(find_device("cpu"), units=3), ranged(33, 64, 100, 900)
    ranked = backend_named("cpu").ranked(cases[0].problem, device)
    winner = next(c for c in ranked if wanted.items() <= c.config.items())
    (entry,) = export_kernels(cases, device, tmp_path, [winner])
    assert entry.candidate == winner
    a, b = (RANDOM.standard_normal(shape).astype(np.float32) for shape in ((64, 900), (900, 100)))
    assert_serves(linked(tmp_path)["tuned_run_f32_33_64x100x900"], range(33, 65), a, b)


@NEEDS_CC
def test_c_takes_quantised_weights(tmp_path):
    export_kernels(cases_from_sizes(f"1..20x{N}x{K}", "f32", "int4", None), find_device("cpu"), tmp_path)
    function, b = linked(tmp_path)[f"tuned_run_f32_1_20x{N}x{K}_int4_block32"], tw.quantize(B)
    for rows in range(1, 21):
        out, parts = np.empty((rows, N), np.float32), (x.ctypes for x in (b.blocks, b.scales, b.zero_points))
        assert function(ctypes.c_int64(rows), A.ctypes, *parts, None, out.ctypes) == 0
        np.testing.assert_allclose(out, tw.matmul(A[:rows], b), atol=1e-4)


def test_triton_serves_each_count_beside_a_fixed_shape(tmp_path):
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("triton")
    place = "cuda" if torch.cuda.is_available() else "cpu"
    export_kernels(
        [*ranged(1, 34), gemm("f32", 70, N, K)], H100 if place == "cpu" else find_device("cuda"), tmp_path
    )
    tuned, a, b = imported(tmp_path), torch.tensor(A, device=place), torch.tensor(B, device=place)
    for rows in (1, 2, 3, 5, 9, 16, 17, 31, 33, 34, 70):
        torch.testing.assert_close(tuned.gemm(a[:rows], b), a[:rows] @ b, atol=1e-4, rtol=1e-4)
    for rows in (0, 35):
        with pytest.raises(ValueError, match="with 1 to 34 rows"):
            tuned.gemm(a[:rows], b)


@pytest.mark.slow
def test_hopper_kernels_compile_for_each_form(tmp_path):
    pytest.importorskip("triton")
    from export.test_triton import python

    export_kernels(cases_from_sizes("60..66x64x128", "f16", None, None), H100, tmp_path)
    program = (
        "import tuned\n"
        "calls = [tuned._call_with(rows, forms) for counts, forms in tuned._RANGES for rows in counts]\n"
        "print(sum(all(k.compile('sm_90').asm['ptx'] for k in c.programs['sm_90'].kernels) for c in calls))"
    )
    assert python(tmp_path, "-c", program, interpret=False).strip() == "7"


IN_BROWSER = """async ({ a, b, counts, n, k }) => {
  const kernels = await (await import("./tuned.js")).load();
  const packed = kernels.pack({ shape: [k, n], data: new Float32Array(b) }), results = [];
  for (const rows of counts) {
    const y = kernels.gemm({ shape: [rows, k], data: new Float32Array(a.slice(0, rows * k)) }, packed);
    results.push(await y.then(({ data }) => [...data], (error) => error.message));
  }
  return results;
}"""


@pytest.mark.slow
def test_the_browser_serves_each_count(tmp_path):
    cases = [replace(case, signature=replace(case.signature, packed=True)) for case in ranged(1, 40)]
    export_kernels(cases, LARGE_GPU, tmp_path)
    given = {"a": A.ravel().tolist(), "b": B.ravel().tolist(), "counts": [*range(1, 42)], "n": N, "k": K}
    with browser_page() as (page, errors), served(tmp_path) as address:
        page.goto(f"{address}/example.html")
        assert ", right" in page.locator("#log", has_text="done").inner_text()
        *results, refusal = page.evaluate(IN_BROWSER, given)
    for rows, result in enumerate(results, 1):
        np.testing.assert_allclose(np.reshape(result, (rows, N)), A[:rows] @ B, atol=1e-4)
    assert ("with 1 to 40 rows" in refusal, errors) == (True, [])
