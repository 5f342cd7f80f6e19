"""The Triton module, in a program that cannot import Tilewright. With no GPU, it is exported for an H100."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from cuda_devices import H100
from export.exported import CASES, DOUBLE, Exercise, export_kernels, faults, imported

from tilewright.backends import backend_named, find_device
from tilewright.formats.shorthand import gemm

pytestmark = pytest.mark.skipif(
    not (find_spec("triton") and find_spec("torch")), reason="needs the cuda extra"
)

USER = Path(__file__).with_name("triton_user.py")
HOPPER_CASES = [
    replace(gemm("f16", 72, 64, 128, "nt"), name="bulk"),
    replace(gemm("f32", 70, 40, 96), name="split"),
]
INTERPRETING = "TRITON_INTERPRET" in os.environ


def python(folder, *arguments, interpret=INTERPRETING):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {"TRITON_INTERPRET": "1"} if interpret else {}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def export_with_hopper_winners(cases, device, folder):
    rankings = [backend_named("cuda").ranked(case.problem, device) for case in HOPPER_CASES]
    winners = [next((c for c in ranked if c.family.endswith("tma")), ranked[0]) for ranked in rankings]
    return export_kernels([*HOPPER_CASES, *cases], device, folder, winners)


@pytest.mark.parametrize("tuned_on", ["this GPU", "another GPU"])
@pytest.mark.slow
def test_results_match_the_reference(tmp_path, tuned_on):
    if tuned_on == "this GPU" and INTERPRETING:
        pytest.skip("needs a GPU")
    device = H100 if INTERPRETING else find_device("cuda")
    if tuned_on == "another GPU":
        device = replace(device, architecture="sm_elsewhere")
    entries = export_with_hopper_winners([*CASES, DOUBLE], device, tmp_path)
    exercises = [Exercise(entry, tmp_path) for entry in entries]
    (tmp_path / "calls.json").write_text(json.dumps([exercise.as_json() for exercise in exercises]))
    refusal = python(tmp_path, USER, "run")
    assert faults(exercises) == {}
    assert "no kernel was exported for MatMul(a=float32[3, 4], b=float32[4, 5])" in refusal
    assert "MatMul(a=float32[2, 3, 9, 16]" in refusal
    assert python(tmp_path, "example.py", interpret=False).count(", right") == 7


@pytest.mark.slow
def test_hopper_gets_the_winners_and_another_card_plain_triton(tmp_path):
    export_with_hopper_winners([], H100, tmp_path)
    for architecture, on_hopper in (("sm_90", True), ("sm_80", False)):
        programs = json.loads(python(tmp_path, USER, "compile", architecture, interpret=False))
        assert ["cp.async.bulk.tensor" in "".join(launches) for launches in programs] == [on_hopper] * 2


def test_the_example_sees_one_wrong_element(tmp_path):
    export_kernels(CASES[8:9], H100 if INTERPRETING else find_device("cuda"), tmp_path)
    example = (tmp_path / "example.py").read_text()
    (tmp_path / "faulty.py").write_text(example.replace('show("', 'y[-1, -1] += 1\nshow("'))
    with pytest.raises(AssertionError, match="WRONG in 1 elements"):
        python(tmp_path, "faulty.py")


def test_a_result_that_needs_gradients_refuses_them_and_out_counts_as_changed(tmp_path):
    import torch

    device = H100 if INTERPRETING else find_device("cuda")
    export_kernels([gemm("f32", 4, 4, 4)], device, tmp_path)
    tuned = imported(tmp_path)
    x = torch.randn(4, 4, device="cpu" if INTERPRETING else "cuda", requires_grad=True)
    torch.testing.assert_close(y := tuned.gemm(x, x), x @ x)
    with pytest.raises(RuntimeError, match="exported kernels have no gradients"):
        (x + y).sum().backward()
    saved = x.detach().clone()
    product = x * saved
    tuned.gemm(x.detach(), x.detach(), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_a_repeated_call_is_as_careful_as_the_first(tmp_path):
    import torch

    device, place = (H100, "cpu") if INTERPRETING else (find_device("cuda"), "cuda")
    export_kernels([gemm("f32", 40, 40, 40, bias=True)], device, tmp_path)
    tuned, draw = imported(tmp_path), partial(torch.randn, device=place)

    def assert_right(a, b, out=None, **options):
        c = draw(40)
        expected = options.get("alpha", 1) * a.double() @ b.double() + c
        result = tuned.gemm(a, b, c, out=out, **options)
        assert out is None or result is out
        torch.testing.assert_close(result.double(), expected, atol=1e-4, rtol=1e-5)
        return result

    for alpha in (1.0, 2, -0.5, torch.tensor(3.0)):
        a, b, out = draw(40, 40), draw(40, 40), draw(40, 40)
        assert_right(a, b, alpha=alpha)
        assert assert_right(a, b, out)._version == 1
        assert_right(a.T, b)
        assert_right(a._neg_view(), b)
        assert_right(draw(1601)[1:].view(40, 40), b)
        assert_right(a, b, out=b)
        assert_right((both := draw(60, 40))[:40], b, out=both[20:])
        assert assert_right(a.clone().requires_grad_(), b).requires_grad
    for shrunk in ("a", "out"):
        own = {"a": draw(40, 40), "out": draw(40, 40)}
        own[shrunk].untyped_storage().resize_(4 * 40 * 40 - 4)
        with pytest.raises(RuntimeError, match="too small"):
            tuned.gemm(own["a"], b, draw(40), out=own["out"])
    a.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        tuned.gemm(a, b, draw(40))


@pytest.mark.skipif(INTERPRETING, reason="needs a GPU")
def test_a_winner_that_does_not_compile_gives_way_to_the_portable_kernel(tmp_path):
    import torch

    export_with_hopper_winners([], find_device("cuda"), tmp_path)
    module = tmp_path / "tuned.py"
    module.write_text(module.read_text().replace("experimental.gluon.language.nvidia ", "elsewhere "))
    a, b = torch.randn(70, 96, device="cuda"), torch.randn(96, 40, device="cuda")
    with pytest.warns(RuntimeWarning, match="using a portable kernel"):
        torch.testing.assert_close(imported(tmp_path).gemm(a, b), a @ b, atol=1e-4, rtol=1e-5)
