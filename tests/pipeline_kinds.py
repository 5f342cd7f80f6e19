"""Problems with ragged edges that, between them, get every form of Hopper's pipelined loop."""

from dataclasses import replace

from cuda_devices import dense

from tilewright.backends.cuda.backend import BACKEND
from tilewright.formats.shorthand import gemm, grouped, matmul_integer, quantised, scaled_float8
from tilewright.problem.case import Case
from tilewright.problem.signature import Signature


def coarse(case):
    return replace(case, signature=replace(case.signature, precision="fp8"))


_RESIDUAL = {"extended": True, "activation": "silu", "residual": dense("f16", 3, 700, 1528)}
PIPELINED = {
    "margins": gemm("bf16", 1000, 4600, 520, "nt", bias=True),
    "margins-across": Case(
        "", Signature("Gemm", dense("f16", 3, 700, 256), dense("f16", 3, 256, 1528), **_RESIDUAL)
    ),
    "f32-parts": gemm("f32", 390, 330, 9100, "tn", bias=True),
    "f64-nt": gemm("f64", 390, 330, 2100, "nt", bias=True),
    "f64-tn": gemm("f64", 1500, 1330, 110, "tn"),
    "fp8-lines": scaled_float8("e4m3", 330, 2200, 1104),
    "fp8-blocks": scaled_float8("e5m2", 330, 2200, 1104, 128),
    "fp8-coarse": coarse(scaled_float8("e4m3", 700, 2200, 1104)),
    "fp8-coarse-blocks": coarse(scaled_float8("e4m3", 700, 2200, 1104, 128)),
    "groups": grouped(gemm("bf16", 5000, 1000, 328), 21),
    "groups-fp8": coarse(grouped(scaled_float8("e4m3", 3000, 520, 400, 128), 9)),
    "int4-teams": quantised("bf16", 300, 2200, 1152, 4, 128),
    "bytes": matmul_integer("u8s8", 1000, 2200, 528, "zp-columns"),
}


def one_of_each_kind(problem, device):
    """The best of those that take the same branches of the template."""
    kinds = {}
    for candidate in BACKEND.ranked(problem, device):
        _, own = BACKEND.resolve(candidate)
        if hasattr(own, "teams"):
            shape = own.margin > 0, own.columns > 128 and problem.has_float8, getattr(own, "swap", False)
            kinds.setdefault((own.teams, own.persistent, own.split > 1, *shape), candidate)
    return list(kinds.values())
