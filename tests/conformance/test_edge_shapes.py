"""Every family on sizes and layouts that leave partial tiles, between guard bands.

`-k edge_shapes` selects these, for a run under compute-sanitizer. Set PYTORCH_NO_CUDA_MEMORY_CACHING=1 for
that, so that each tensor is an allocation of its own.
"""

import pytest

from tilewright.problem.dtypes import dtype_named
from tilewright.problem.signature import Layout, Signature


def dense(dtype, *shape):
    return Layout.dense(dtype_named(dtype), shape)


def view(dtype, shape, strides, aligned=False):
    return Layout(dtype_named(dtype), shape, strides, aligned)


def gemm(dtype, m, n, k, transposes="", bias=None, **more):
    trans_a, trans_b = "a" in transposes, "b" in transposes
    a, b = dense(dtype, *((k, m) if trans_a else (m, k))), dense(dtype, *((n, k) if trans_b else (k, n)))
    bias = None if bias is None else dense(dtype, *bias)
    return Signature("Gemm", a, b, bias, trans_a=trans_a, trans_b=trans_b, **more)


def integer(a_type, a_shape, b_type, b_shape, a_zero=None, b_zero=None, **more):
    return Signature(
        "MatMulInteger",
        dense(a_type, *a_shape),
        dense(b_type, *b_shape),
        a_zero=None if a_zero is None else dense(a_type, *a_zero),
        b_zero=None if b_zero is None else dense(b_type, *b_zero),
        **more,
    )


def trilu(dtype, *shape, upper=True):
    return Signature("Trilu", dense(dtype, *shape), upper=upper)


def parameters(small, large):
    return [
        *(pytest.param(value, id=name) for name, value in small.items()),
        *(pytest.param(value, id=name, marks=pytest.mark.large) for name, value in large.items()),
    ]


PRODUCTS = parameters(
    small={
        "f32-one-element": gemm("f32", 1, 1, 1, bias=()),
        "f32-outer-product": gemm("f32", 19, 37, 1),
        "f32-no-k": gemm("f32", 5, 9, 0, bias=(9,)),
        "f32-one-row": gemm("f32", 1, 67, 259, "b", bias=(67,)),
        "f32-one-column": gemm("f32", 67, 1, 131, bias=(67, 1)),
        "f32-odd": gemm("f32", 65, 33, 71, "a", bias=(65, 33)),
        "f32-aligned-rows": gemm("f32", 36, 72, 136, "b"),
        "f32-long-k": gemm("f32", 17, 18, 1027, "ab"),
        "f32-tf32": gemm("f32", 33, 20, 68, precision="tf32"),
        "f32-packed": gemm("f32", 35, 41, 77, "b", bias=(41,), packed=True),
        "f32-views": Signature(
            "Gemm",
            view("f32", (18, 37), (83, 2)),
            view("f32", (37, 23), (3, 120)),
            bias=view("f32", (18, 23), (1, 19)),
            out=view("f32", (18, 23), (50, 2)),
        ),
        "f32-broadcast-batches": Signature("MatMul", dense("f32", 2, 1, 9, 21), dense("f32", 3, 21, 18)),
        "f32-tiny-batches": Signature("MatMul", dense("f32", 11, 3, 5), dense("f32", 11, 5, 3)),
        "bf16-tiny-batches": Signature(
            "Gemm", dense("bf16", 4, 1, 2, 9), dense("bf16", 3, 9, 5), dense("bf16", 3, 1, 5), extended=True
        ),
        "f32-long-columns": gemm("f32", 18, 20, 2100, "a"),
        "f16-one-row": gemm("f16", 1, 131, 77),
        "f16-few-rows": gemm("f16", 5, 72, 520, "b", bias=(72,)),
        "f16-padded-rows": Signature(
            "MatMul",
            view("f16", (2, 33, 45), (1600, 48, 1), aligned=True),
            view("f16", (2, 45, 27), (1440, 32, 1), aligned=True),
            out=view("f16", (2, 33, 27), (1088, 32, 1), aligned=True),
        ),
        "f16-misaligned": Signature(
            "MatMul",
            view("f16", (32, 64), (64, 1)),
            view("f16", (64, 48), (1, 64)),
            out=view("f16", (32, 48), (1, 32)),
        ),
        "bf16-odd": gemm("bf16", 31, 65, 47, "ab", bias=(31, 1)),
        "bf16-packed-row": gemm("bf16", 1, 45, 130, packed=True),
        "bf16-broadcast-operands": Signature(
            "MatMul", view("bf16", (9, 20), (0, 1)), view("bf16", (20, 17), (0, 1))
        ),
        "f64-odd": gemm("f64", 21, 35, 67, "b", bias=(1, 35)),
        "u8s8-no-k": integer("u8", (3, 0), "s8", (0, 5), (), ()),
        "u8s8-one-row": integer("u8", (1, 261), "s8", (261, 70), (1,), (70,)),
        "u8u8-odd": integer("u8", (35, 131), "u8", (131, 33), (35,), (33,)),
        "s8s8-aligned-rows": integer("s8", (40, 144), "s8", (144, 80)),
        "s8u8-batches": integer("s8", (2, 3, 7, 19), "u8", (3, 19, 18), (2, 3, 7, 1), (3, 1, 18)),
        "u8s8-packed": integer("u8", (2, 17, 67), "s8", (67, 37), (17,), (), packed=True),
        "u8s8-views": Signature(
            "MatMulInteger",
            view("u8", (18, 37), (1, 21)),
            view("s8", (37, 23), (1, 41)),
            a_zero=view("u8", (18,), (3,)),
            b_zero=view("s8", (23,), (2,)),
            out=view("int32", (18, 23), (25, 1)),
        ),
    },
    large={
        "f32-many-tiles": gemm("f32", 517, 776, 1032, "b", bias=(776,)),
        "f32-many-odd-tiles": gemm("f32", 389, 515, 1026, "a"),
        "f32-shared-a": Signature(
            "Gemm", dense("f32", 200, 72), dense("f32", 9, 72, 100), dense("f32", 100), extended=True
        ),
        "f32-shared-a-odd": Signature(
            "Gemm",
            dense("f32", 2, 1, 70, 6203),
            dense("f32", 7, 49, 6203),
            dense("f32", 7, 1, 49),
            trans_b=True,
            extended=True,
        ),
        "f32-shared-a-packed": Signature(
            "MatMul", dense("f32", 130, 40), dense("f32", 5, 40, 36), packed=True
        ),
        "f32-shared-b-views": Signature(
            "Gemm",
            view("f32", (6, 45, 67), (3100, 1, 46)),
            dense("f32", 67, 150),
            view("f32", (6, 45, 150), (7000, 151, 1)),
            out=view("f32", (6, 45, 150), (7300, 160, 1)),
            extended=True,
        ),
        "f32-many-tiny-batches": Signature("MatMul", dense("f32", 1001, 3, 5), dense("f32", 1001, 5, 3)),
        "f16-many-small-batches": Signature(
            "Gemm",
            dense("f16", 30, 1, 17, 32),
            dense("f16", 31, 32, 24),
            dense("f16", 31, 1, 24),
            extended=True,
        ),
        "f64-many-tiny-batches": Signature(
            "Gemm", view("f64", (700, 4, 9), (40, 1, 4)), dense("f64", 700, 9, 1), dense("f64"), extended=True
        ),
        "f32-many-long-columns": gemm("f32", 300, 203, 4500, "a", bias=(203,)),
        "f32-packed-many-tiles": gemm("f32", 300, 1030, 520, packed=True),
        "f32-tf32-many-tiles": gemm("f32", 260, 392, 1028, "b", precision="tf32"),
        "f32-one-long-row": gemm("f32", 1, 2050, 4099),
        "f16-many-tiles": gemm("f16", 2100, 2312, 328, "b", bias=(2312,)),
        "f16-long-k": gemm("f16", 24, 136, 12296, "b"),
        "bf16-large-batches": Signature("MatMul", dense("bf16", 5, 200, 264), dense("bf16", 5, 264, 328)),
        "f64-many-tiles": gemm("f64", 259, 263, 531),
        "u8s8-many-tiles": integer("u8", (1300, 1040), "s8", (1040, 784), (), (784,)),
        "u8u8-many-odd-tiles": integer("u8", (3, 130, 1025), "u8", (3, 1025, 259), (130,), ()),
        "s8s8-packed-many-tiles": integer("s8", (520, 2064), "s8", (2064, 1000), (), (), packed=True),
    },
)

TRIANGLES = parameters(
    small={
        "one-element": trilu("f32", 1, 1),
        "one-column": trilu("f16", 70, 3, 1),
        "one-row": trilu("int8", 1, 301, upper=False),
        "tiny-matrices": trilu("uint32", 129, 3, 3, upper=False),
        "odd": trilu("f16", 3, 33, 67, upper=False),
        "aligned-rows": trilu("f32", 2, 40, 64),
        "bool": trilu("bool", 2, 37, 19),
        "wide-elements": trilu("complex128", 2, 9, 13, upper=False),
        "misaligned": Signature("Trilu", view("f32", (17, 32), (32, 1)), out=view("f32", (17, 32), (32, 1))),
        "views": Signature(
            "Trilu",
            view("f64", (2, 3, 11, 14), (0, 200, 1, 12)),
            out=view("f64", (2, 3, 11, 14), (1100, 340, 30, 2)),
        ),
    },
    large={
        "many-odd-rows": trilu("f16", 5, 1025, 1023, upper=False),
        "many-aligned-rows": trilu("f32", 3, 520, 2048),
    },
)


@pytest.mark.parametrize("signature", PRODUCTS)
def test_edge_shapes_of_products(target, signature):
    target.check(signature)


@pytest.mark.parametrize("signature", TRIANGLES)
def test_edge_shapes_of_trilu(target, signature):
    target.check(signature, diagonal=-1)
