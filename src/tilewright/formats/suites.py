"""The built-in suites. Sizes are M, N and K.

`gemm`, `matmul-integer` and `trilu` hold the problems of Hugging Face's WebGPU kernel benchmarks, so a few
appear twice, as they do there.
"""

from collections.abc import Callable
from dataclasses import replace

from tilewright.formats.shorthand import (
    gemm,
    grouped,
    matmul,
    matmul_integer,
    quantised,
    scaled_float8,
    trilu,
)
from tilewright.problem.case import Case


def _demo() -> list[Case]:
    cases = {
        "linear-layer": gemm("f32", 256, 768, 512, "nt", bias=True, primary=True),
        "linear-half": gemm("f16", 128, 512, 512, "nt"),
        "decode-step": gemm("f32", 1, 2048, 1024, "nt"),
        "attention": matmul("f32", 128, 128, 64, batch=(12,)),
        "quantized": matmul_integer("u8s8", 128, 768, 768, "zp", primary=True),
        "causal-mask": trilu("f32", (8, 512, 512), "lower", primary=True),
    }
    return [replace(case, name=name, preset="smoke") for name, case in cases.items()]


def _gemm() -> list[Case]:
    return [
        *_preset(
            "smoke",
            gemm("f32", 64, 128, 128, primary=True),
            gemm("f32", 64, 128, 128, bias=True, alpha=0.75, beta=0.5, primary=True),
            gemm("f32", 64, 128, 128, "nt", primary=True),
            gemm("f32", 256, 2048, 2048, "nt"),
            gemm("f32", 256, 2050, 2048, "nt", primary=True),
            gemm("f32", 512, 1024, 1024, "nt"),
            gemm("f32", 512, 2048, 2560),
            gemm("f32", 512, 9700, 2560, "nt"),
            gemm("f16", 1, 6144, 2560, "nt"),
            gemm("f16", 256, 256, 256, "nt"),
            gemm("f16", 256, 256, 256, "nt", bias=True),
            gemm("f16", 256, 512, 512, "nt"),
            gemm("f16", 256, 1024, 512, "nt"),
            gemm("f16", 256, 512, 1024, "nt"),
            gemm("f16", 256, 1024, 1024, "nt", primary=True),
            gemm("f16", 512, 1024, 1024, "nt"),
        ),
        *_preset(
            "model",
            gemm("f32", 1, 6144, 2560, "nt"),
            gemm("f32", 16, 4096, 2560, "nt"),
            gemm("f32", 64, 9728, 2560, "nt"),
            gemm("f32", 128, 4096, 512, "tn"),
            gemm("f32", 128, 9728, 2560, "nt"),
            gemm("f32", 512, 1024, 128, "tn"),
            gemm("f32", 512, 9728, 2560, "nt"),
            gemm("f32", 1024, 4096, 4096, "nt"),
            gemm("f32", 1024, 12288, 4096, "nt"),
            gemm("f32", 1024, 4096, 12288, "nt"),
            gemm("f32", 1055, 4096, 4096, "nt"),
            gemm("f32", 1055, 12288, 4096, "nt"),
            gemm("f32", 1055, 4096, 12288, "nt"),
            gemm("f32", 4110, 12288, 4096, "nt"),
            gemm("f32", 4110, 4096, 12288, "nt"),
            gemm("f32", 4608, 18432, 3072, "nt"),
            gemm("f16", 8, 4096, 2560, "nt"),
            gemm("f16", 16, 4096, 2560, "nt"),
            gemm("f16", 16, 4096, 2560, "nt", bias=True),
            gemm("f16", 16, 256, 8192, "nt"),
            gemm("f16", 32, 4096, 2560, "nt"),
            gemm("f16", 256, 4096, 256, "nt"),
            gemm("f16", 256, 2048, 512, "nt"),
            gemm("f16", 256, 512, 1024, "nt", tag="again"),
            gemm("f16", 512, 512, 512, "nt"),
            gemm("f16", 1024, 512, 1024, "nt"),
        ),
        *_preset(
            "stress",
            gemm("f32", 1, 1000, 2048, "nt"),
            gemm("f32", 1, 1000, 2048, "nt", bias=True),
            gemm("f32", 1, 4096, 4096, "nt"),
            *_small_layers("f32"),
            gemm("f32", 64, 2048, 2050, "nt"),
            gemm("f32", 65, 256, 256, "nt", bias=True),
            gemm("f32", 256, 1024, 2048, "nt", bias=True),
            gemm("f32", 2048, 2048, 2048, "tn"),
            gemm("f32", 2050, 2050, 2050, "tn"),
            *_small_layers("f16"),
            gemm("f16", 65, 256, 256, "nt", bias=True),
            gemm("f16", 256, 1024, 2048, "nt", bias=True),
        ),
        gemm("f32", 63, 128, 96, "nt", primary=True),
        gemm("f32", 64, 128, 96, "nt", primary=True),
        gemm("f32", 65, 128, 96, "nt", primary=True),
        gemm("f32", 128, 64, 32, "nt", primary=True),
    ]


def _small_layers(dtype: str) -> list[Case]:
    wide = [(32, 1024, 512), (32, 4032, 512), (32, 4096, 512), (32, 4160, 512), (63, 4032, 512)]
    taller = [(64, 256, 256), (64, 4096, 512), (64, 256, 992), (64, 256, 1024), (64, 256, 1056)]
    return [gemm(dtype, *sizes, "nt", bias=True) for sizes in wide + taller]


def _matmul_integer() -> list[Case]:
    return [
        *_preset(
            "smoke",
            matmul_integer("u8s8", 1, 4096, 4096, "zp", primary=True),
            matmul_integer("u8u8", 512, 768, 768, "zp", primary=True),
            matmul_integer("u8s8", 512, 4096, 4096, "zp"),
            matmul_integer("u8s8", 512, 4096, 4096, "zp-columns"),
            matmul_integer("u8s8", 512, 4096, 4096, "columns"),
            matmul_integer("s8s8", 1300, 384, 384, primary=True),
            matmul_integer("s8s8", 1300, 1536, 384, primary=True),
            matmul_integer("s8s8", 1300, 384, 1536, primary=True),
            matmul_integer("u8s8", 2048, 2048, 128, "zp"),
            matmul_integer("u8s8", 2048, 2048, 256, "zp"),
            matmul_integer("s8s8", 2048, 1024, 1024),
        ),
        *_preset(
            "model",
            matmul_integer("u8s8", 64, 1024, 768, "zp", batch=(2,)),
            matmul_integer("u8s8", 64, 1024, 768, "zp", batch=(2,), shared_b=True),
            matmul_integer("u8s8", 128, 768, 1024, "zp", batch=(8,), shared_b=True),
            matmul_integer("u8s8", 128, 768, 1025, "zp", batch=(8,), shared_b=True),
        ),
        *_preset(
            "stress",
            matmul_integer("u8s8", 512, 4096, 63, "zp"),
            matmul_integer("u8u8", 2048, 2048, 1024, "zp"),
            matmul_integer("u8u8", 2048, 2048, 1026, "zp"),
            matmul_integer("u8s8", 4096, 4096, 124),
            matmul_integer("u8s8", 512, 512, 124, "zp", batch=(4,)),
        ),
        matmul_integer("u8s8", 64, 3072, 768, "zp"),
        matmul_integer("u8u8", 128, 128, 128, "zp"),
        matmul_integer("s8s8", 256, 512, 512, "zp", batch=(2, 4)),
    ]


# N and K, in language models with 1 and 8 billion parameters.
_LANGUAGE_LAYERS = ((2048, 2048), (8192, 2048), (4096, 4096), (14336, 4096), (4096, 14336))


def _matmul_nbits() -> list[Case]:
    """Those layers as each kind of machine runs them."""
    uses = {
        "laptop": ("f32", 32, [1, 128]),
        "browser": ("f16", 32, [1, 512]),
        "server": ("bf16", 128, [1, 16, 64, 256, 4096]),
    }
    return [
        replace(quantised(dtype, m, n, k, 4, block_size, primary=m == 1), preset=preset)
        for preset, (dtype, block_size, rows) in uses.items()
        for m in rows
        for n, k in _LANGUAGE_LAYERS
    ]


def _gemm_fp8() -> list[Case]:
    return [
        replace(scaled_float8("e4m3", m, n, k, block, primary=m == 1), preset=preset)
        for preset, rows in {"decode": (1, 16, 64), "prefill": (256, 4096)}.items()
        for block in (None, 128)
        for m in rows
        for n, k in _LANGUAGE_LAYERS
    ]


def _grouped() -> list[Case]:
    """The layers of mixtures with few large experts, and with many small ones."""
    experts = ((8, 7168, 2048), (64, 2816, 2048), (128, 1536, 2048), (128, 2048, 768))
    return [
        replace(grouped(gemm("bf16", rows, n, k), groups), preset=preset)
        for preset, rows in {"decode": 256, "prefill": 16384}.items()
        for groups, n, k in experts
    ]


def _trilu() -> list[Case]:
    return [
        *_preset(
            "smoke",
            trilu("f16", (1, 16, 1023, 1023), "lower"),
            trilu("f32", (1, 16, 1023, 1023), "lower"),
            trilu("f16", (1, 16, 1024, 1024), "lower", primary=True),
            trilu("f32", (1, 16, 1024, 1024), "lower", primary=True),
            trilu("f32", (1, 16, 1024, 1024), "lower", tag="again"),
        ),
        *_preset(
            "stress",
            trilu("f16", (1, 16, 1025, 1023), "lower"),
            trilu("f32", (1, 16, 1025, 1023), "lower"),
            trilu("f32", (1, 32, 513, 513), "lower", primary=True),
            *(trilu(dtype, (4, 513, 511), "upper", -1) for dtype in ("f16", "f32", "s32", "u32")),
            trilu("f16", (4, 1024, 1024), "upper", 2**31 - 1),
            trilu("f16", (4, 1024, 1024), "upper", -(2**31)),
            trilu("f32", (4, 1024, 1024), "upper", 2**31 - 1),
            trilu("f32", (4, 1024, 1024), "upper", -(2**31)),
            *(trilu(dtype, (32768, 3, 3), "upper", -1) for dtype in ("f16", "f32", "s32", "u32")),
            *(trilu(dtype, (65536, 3, 1), "upper", -1) for dtype in ("f16", "f32", "s32", "u32")),
            trilu("f16", (65537, 8, 8), "lower"),
            trilu("f32", (65537, 8, 8), "lower"),
        ),
        trilu("f32", (1, 1, 128, 128), "lower"),
    ]


def _preset(name: str, *cases: Case) -> list[Case]:
    return [replace(case, preset=name) for case in cases]


SUITES: dict[str, Callable[[], list[Case]]] = {
    "demo": _demo,
    "gemm": _gemm,
    "gemm-fp8": _gemm_fp8,
    "grouped": _grouped,
    "matmul-integer": _matmul_integer,
    "matmul-nbits": _matmul_nbits,
    "trilu": _trilu,
}
