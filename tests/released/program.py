"""A user's program that uses all of the public interface of commit e64f138. Do not adapt it to a later one.

It runs in an empty folder, and leaves there one file of each stored format, and in interface.json every name,
default and JSON field that it met. The folder e64f138 beside it holds what that commit left, after
`tune calls.jsonl --backend webgpu --trials 2 --json result-webgpu.json` and another `library list -o`.
"""

import dataclasses
import inspect
import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from numpy.testing import assert_allclose, assert_array_equal

os.environ |= {"TILEWRIGHT_LIBRARY": "library.sqlite", "TILEWRIGHT_RECORD": "calls.jsonl", "COLUMNS": "200"}

import tilewright as tw

MET = {}
RANDOM = np.random.default_rng(0)
CPU = "--backend cpu --threads 1"


def whole(dtype, *shape):
    return RANDOM.integers(0 if dtype == np.uint8 else -3, 4, shape).astype(dtype)


def functions():
    a, w, c = whole(np.float32, 16, 12), whole(np.float32, 20, 16), whole(np.float32, 20)
    out, flags = np.empty((12, 20), np.float32), {"trans_a": True, "trans_b": True, "precision": "full"}
    assert tw.gemm(a, w, c=c, alpha=2.0, beta=-1.0, **flags, out=out, backend="cpu") is out
    assert_array_equal(out, 2 * a.T @ w.T - c)
    packed = tw.pack(w, trans_b=True, backend="cpu")
    assert (type(packed), packed.backend, packed.shape, packed.trans_b) == (tw.Packed, "cpu", (16, 20), True)
    assert_array_equal(tw.gemm(a.T, packed, 1.0), a.T @ w.T + 1)
    x, y = whole(ml_dtypes.bfloat16, 3, 5, 8), whole(ml_dtypes.bfloat16, 8)
    assert_array_equal(
        tw.matmul(x, y, precision="tf32", out=None, backend=None), x.astype(int) @ y.astype(int)
    )
    p, q, zeros = whole(np.uint8, 6, 24), whole(np.int8, 24, 10), whole(np.int8, 10)
    expected = (p.astype(np.int32) - 2) @ (q - zeros)
    assert_array_equal(tw.matmul_integer(p, q, a_zero_point=2, b_zero_point=zeros), expected, strict=True)
    assert_array_equal(tw.trilu(w, k=-1, upper=False), np.tril(w, -1))
    try:
        tw.matmul(a, a)
    except tw.InputError as error:
        MET["error"] = ["K=12" in str(error)]


def runs():
    common = {"gemm": "8x24x16", "dtype": "f16", "backend": "cpu", "device": 0, "threads": 1, "packed": True}
    common |= {
        "case": "*",
        "precision": "full",
        "limits": "device",
        "space": "both",
        "library": "library.sqlite",
    }
    tuned = tw.tune(**common, trials=3, strategy="default", exhaustive=False, time_limit="1m")
    (ours,), (timed,) = tuned.cases, tw.bench(**common, json="bench.json").cases
    assert (type(tuned), type(ours), tuned.device.backend) == (tw.RunResult, tw.CaseResult, "cpu")
    assert (ours.status, ours.m, ours.n, ours.k, ours.trials, ours.config) == (
        "ok",
        8,
        24,
        16,
        3,
        timed.config,
    )
    MET["device"] = [field.name for field in dataclasses.fields(tuned.device)]


def fields(value, path=""):
    """Every path to a value of a document. What is under a `config` belongs to one kernel."""
    if isinstance(value, list):
        return {found for item in value for found in fields(item, path)}
    if isinstance(value, dict) and not path.endswith(("config", "sources", "unavailable", "rejections")):
        return {found for key, item in value.items() for found in fields(item, f"{path}.{key}")}
    return {path}


def command(line, status=0):
    done = subprocess.run([sys.executable, "-m", "tilewright", *line.split()], capture_output=True, text=True)
    assert done.returncode == status, f"{line}: {done.stderr}"
    if "--json" in line:
        name = line.split()[-1]
        document = json.loads(done.stdout if name == "-" else Path(name).read_text())
        MET[f"JSON of {line.split(' -')[0]}"] = sorted(fields(document))
    return done.stdout


def commands():
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        layer (float[rows, 16] x, float[16, 24] w, float[24] c) => (float[rows, 24] y)
        { y = Gemm(x, w, c) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(whole(np.float32, 16, 24), "w"))
    onnx.save(model, "layer.onnx")
    os.environ.pop("TILEWRIGHT_RECORD")
    command("devices --backend cpu --json -")
    command("show demo --preset smoke --json -")
    command(f"check --gemm 5x7x9 --dtype u8s8 {CPU} --json -")
    command(f"tune calls.jsonl --trials 2 {CPU} --json result.json")
    command(f"bench --gemm 8x24x16 --dtype f16 --packed {CPU} --json -")
    command(f"plan layer.onnx --shape rows=4 --trials 2 {CPU} -o plan.json --json -")
    MET["saved plan"] = sorted(fields(json.loads(Path("plan.json").read_text())))
    command(f"export calls.jsonl --case Gemm*12x20x16 --case Trilu* {CPU} -o kernels")
    MET["C"] = re.findall(
        r"^(?:int|typedef int|static inline) [^;{]*", Path("kernels/tuned.h").read_text(), re.M
    )
    command("report result.json -o report.html")
    command("compare result.json result.json --json -")
    command("library list --json -")
    command("library list -o winners.jsonl")
    command("library merge winners.jsonl --library other.sqlite --json -")
    command("library prune --dry-run --json -")
    command("tune --gemm 1x2", status=2)
    for name in (
        "devices",
        "show",
        "check",
        "tune",
        "bench",
        "plan",
        "export",
        "report",
        "compare",
        *LIBRARY,
    ):
        MET[f"flags of {name}"] = sorted(
            set(re.findall(r"(?<!\S)--?[a-z][a-z-]*", command(f"{name} --help")))
        )


LIBRARY = ("library list", "library merge", "library prune")


def names():
    def described(name):
        member = getattr(tw, name)
        if dataclasses.is_dataclass(member):
            return [field.name for field in dataclasses.fields(member)]
        if inspect.isclass(member):
            return [base.__name__ for base in member.__mro__]
        parameters = enumerate(inspect.signature(member).parameters.values())
        return [
            f"{place if p.kind < p.KEYWORD_ONLY else '*'} {p.name}={p.default}" for place, p in parameters
        ]

    MET.update({name: described(name) for name in tw.__all__})
    try:
        tw.tune(no_such_option=1)
    except tw.InputError as error:
        MET["options"] = str(error).split("the options are ")[1].split(", ")


def pytorch():
    import torch

    import tilewright.torch

    model, x = torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.GELU()).eval(), torch.randn(4, 16)
    options = {"tilewright.tune": False, "tilewright.always": True, "tilewright.pack": True}
    with torch.no_grad():
        assert_allclose(torch.compile(model, backend="tilewright", options=options)(x), model(x), atol=1e-5)
    for functions in (tw, tilewright.torch, torch.ops.tilewright):
        assert_allclose(
            functions.gemm(x, x, x[:, 0], alpha=2.0, trans_b=True), 2 * x @ x.T + x[:, 0], atol=1e-4
        )
        assert_allclose(functions.matmul(x, x.T), x @ x.T, atol=1e-4)
        assert functions.matmul_integer(x.char(), x.T.char()).equal(x.int() @ x.T.int())
        assert functions.trilu(x, 1, upper=False).equal(x.tril(1))
    for name in tilewright.torch.__all__:
        arguments = enumerate(getattr(torch.ops.tilewright, name).default._schema.arguments)
        MET[f"torch {name}"] = [
            f"{'*' if a.kwarg_only else i} {a.name}={a.default_value}" for i, a in arguments
        ]


if __name__ == "__main__":
    for part in (functions, runs, commands, names, *([pytorch] if find_spec("torch") else [])):
        part()
    Path("interface.json").write_text(json.dumps(MET, indent=1) + "\n")
