"""The trace of cuBLASLt, which leaves out every default. hipBLASLt's has the same form."""

import re

from tilewright.formats.fields import as_finite
from tilewright.formats.shape_lists.call import RUN_TOGETHER, Call, Matrix, blas_call, is_transposed, size_in
from tilewright.problem.errors import InputError, at

# At the higher levels of logging, a call has a line of kind Api as well.
_START = re.compile(r"\[(?<!Api\]\[)(?<!Info\]\[)(?<!Error\]\[)(?<!Hints\]\[)(?:cu|roc)blas\w*atmul\]")
_ADDRESS = re.compile(r"=0[xX]\w*+")
_GROUP = re.compile(r"\b(\w++)=\[([^\]]*+)\]")
_FIELD = re.compile(r"\b(\w++)=([^\s\[\]]++)")
_ACTIVATIONS = {"RELU": "relu", "GELU": "gelu_tanh", "SWISH": "silu"}


def trace_in(line: str) -> str | None:
    """Without its addresses, so that repeats are equal."""
    return _ADDRESS.sub("=", line[found.end() :]) if (found := _START.search(line)) else None


def read_trace(trace: str) -> tuple[Call, int]:
    if _START.search(trace):
        raise InputError(RUN_TOGETHER)
    groups = {name: _fields(text) for name, text in _GROUP.findall(trace)}
    for name in ("Adesc", "Bdesc", "Ddesc", "computeDesc"):
        if name not in groups:
            raise InputError(f"{name}=[…] is missing")
    compute, scalars = groups["computeDesc"], _fields(_GROUP.sub("", trace))
    (a, m, k), (b, depth, n), (out, *result) = (_matrix(groups, name) for name in "ABD")
    if [depth, *result] != [k, m, n]:
        raise InputError(f"A is {m}×{k} and B is {depth}×{n}, but D is {result[0]}×{result[1]}")
    epilogue = compute.get("epilogue", "DEFAULT").removeprefix("EPILOGUE_")
    steps = set(epilogue.split("_"))
    extras = {
        f"the whole of the epilogue {epilogue}": steps - {"DEFAULT", "BIAS", "EXT", *_ACTIVATIONS},
        "scales": any(name.endswith("scalepointer") for name in compute),
    }
    call = blas_call(
        (size_in(groups["Ddesc"], "batchcount", 1), m, n, k),
        *(a, b, out, _matrix(groups, "C")[0] if "Cdesc" in groups else None),
        alpha=_factor(scalars.get("alpha", "1")),
        beta=_factor(scalars.get("beta", "0")),
        bias=compute.get("biasdatatype", out.type) if "BIAS" in steps else None,
        activation=next((ours for name, ours in _ACTIVATIONS.items() if name in steps), None),
        tf32="_FAST_" in compute.get("computetype", ""),
        extras=tuple(extra for extra, applies in extras.items() if applies),
        lacks="tiled orders" if re.search(r"ORDER_COL\d", trace) else None,
    )
    return call, 1


def _factor(text: str) -> float:
    """A question mark stands for one that lies on the device. A complex one is a pair."""
    with at("alpha or beta"):
        return float(as_finite(re.split("[,+]", text.strip("(").replace("e+", "e").replace("?", "1"))[0]))


def _fields(text: str) -> dict[str, str]:
    return {name.lower(): value for name, value in _FIELD.findall(text)}


def _matrix(groups: dict[str, dict[str, str]], name: str) -> tuple[Matrix, int, int]:
    """With its rows and columns after the transpose."""
    fields = groups[f"{name}desc"]
    with at(f"{name}desc"):
        if "type" not in fields:
            raise InputError("type is missing")
        transposed = is_transposed(groups["computeDesc"].get(f"trans{name.lower()}", "N"))
        rows, columns, leading = (size_in(fields, key) for key in ("rows", "cols", "ld"))
        is_strided = "stridedbatchoffset" in groups["Ddesc"]
        stride = size_in(fields, "stridedbatchoffset", 0) if is_strided else None
    matrix = Matrix(fields["type"], transposed, leading, stride, fields.get("order") != "ORDER_ROW")
    return (matrix, columns, rows) if transposed else (matrix, rows, columns)
